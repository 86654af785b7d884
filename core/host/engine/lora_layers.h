// Runs LoRA's forward pass. An adapter is two more linear layers, which strategies split as usual.
#pragma once

#include <set>

#include "model/model.h"

namespace runtime {

class Pass;
struct Parameter;

class LoraLayers {
 public:
  // Adds the output of each weight's adapter, if it has one, to the layer's outputs.
  void add_to(Pass& pass, const rt_linear& layer, rt_tensor** outputs);
  // Returns the adapter of a weight, or null, and notes that the caller runs it.
  const Adapter* use_adapter_of(const Model& model, const Parameter* weight);
  // Throws if the unit has an adapter on a weight that no linear layer used.
  void check_all_ran(const Model& model, int32_t unit) const;

 private:
  std::set<int32_t> adapted_;  // weights whose adapters have run
};

}  // namespace runtime
