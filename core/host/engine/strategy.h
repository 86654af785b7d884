#pragma once

#include <memory>

#include "plugin/plugin.h"

namespace runtime {

// A Strategy is an instance of a strategy plugin.
struct Strategy {
  rt_strategy_api api;
  std::unique_ptr<PluginInstance> instance;
  uint32_t axes = 0;  // the mesh axes that it claimed

  // Calls one of the plugin's functions, unless the plugin leaves it null.
  template <typename Function, typename... Arguments>
  void call(Function rt_strategy_api::* function, const char* name, Arguments... arguments) const {
    if (api.*function != nullptr) instance->call(name, nullptr, api.*function, arguments...);
  }
};

}  // namespace runtime
