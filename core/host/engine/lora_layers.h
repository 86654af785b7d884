// LoRA's forward pass. An adapter is two more linear layers, which strategies split like any other.
#pragma once

#include <set>

#include "model/model.h"

namespace runtime {

class Pass;

class LoraLayers {
 public:
  // Adds the adapters of the layer's weights, where they have one, to its outputs.
  void add_to(Pass& pass, const rt_linear& layer, rt_tensor** outputs);
  // Refuses an adapter on a weight that the unit used in no linear layer.
  void check_all_ran(const Model& model, int32_t unit) const;

 private:
  std::set<int32_t> adapted_;  // weights whose adapters have run
};

}  // namespace runtime
