// Adds LoRA adapters (Hu et al., 2021) to the linear layers of any model.
#pragma once

#include "model/blueprint.h"
#include "settings/settings.h"

namespace runtime {

// An adapter adds scale * up(down(dropout(input))) to its layer's output.
struct Adapter {
  int32_t down, up;  // parameters: [rank, in] and [out, rank], or stacks of those for experts
  double scale, dropout;
};

using Adapters = std::map<int32_t, Adapter>;  // by the weight that each adapts

// Adds the adapters to the model, and clears `trains` for everything but them and lora.also_train.
// The model then exports in PEFT's format. `settings` is [model].
Adapters add_adapters(const LoraSettings& lora, const Section& settings, Blueprint& model,
                      std::vector<bool>& trains);

}  // namespace runtime
