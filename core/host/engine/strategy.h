#pragma once

#include <memory>

#include "plugin/plugin.h"

namespace runtime {

// A strategy plugin's instance.
struct Strategy {
  rt_strategy_api api;
  std::unique_ptr<PluginInstance> instance;
  uint32_t axes = 0;  // those it claimed

  // Calls one of its functions, if it has that one.
  template <typename Function, typename... Arguments>
  void call(Function rt_strategy_api::* function, const char* name, Arguments... arguments) const {
    if (api.*function != nullptr) instance->call(name, nullptr, api.*function, arguments...);
  }
};

}  // namespace runtime
