// Adds LoRA adapters (Hu et al., 2021) to the linear layers of any model.
#pragma once

#include "model/blueprint.h"
#include "plugin/plugin_section.h"
#include "settings/settings.h"

namespace runtime {

// An adapter adds scale * up(down(dropout(input))) to its layer's output.
struct Adapter {
  int32_t down, up;  // parameters: [rank, in] and [out, rank], or stacks of those for experts
  double scale, dropout;
};

using Adapters = std::map<int32_t, Adapter>;  // by the weight that each adapts

constexpr const char *kAdapterSource = "lora", *kAdapterKey = "adapter_from";

struct Lora {
  Adapters adapters;
  // Lists each parameter's names in the file of model.adapter_from. A tied weight has two.
  std::map<int32_t, std::vector<std::string>> stored_names;
};

// Adds the adapters to the model, and clears `trains` for everything but them and lora.also_train.
// The model then exports in PEFT's format. `section` is [model].
Lora add_adapters(const LoraSettings& lora, const PluginSection& section, Blueprint& model,
                  std::vector<bool>& trains);

}  // namespace runtime
