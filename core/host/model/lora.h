// Low-rank adapters (Hu et al., 2021) for the linear layers of any model.
#pragma once

#include "model/blueprint.h"
#include "settings/settings.h"

namespace runtime {

// The layer's output gains scale * up(down(dropout(input))).
struct Adapter {
  int32_t down, up;  // parameters: [rank, in] and [out, rank]
  double scale, dropout;
};

using Adapters = std::map<int32_t, Adapter>;  // by the weight that each adapts

// Adds them to the model and to `trains`, in which only they and lora.also_train stay set. The
// model's export becomes PEFT's. `settings` is [model].
Adapters add_adapters(const LoraSettings& lora, const Section& settings, Blueprint& model,
                      std::vector<bool>& trains);

}  // namespace runtime
