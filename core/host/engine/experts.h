// Runs a model's layer of experts: through the strategies, and then on the rows that they leave.
#pragma once

#include "engine/pass.h"

namespace runtime {

void run_experts(Pass& pass, const rt_experts& layer, rt_tensor** out);
// Calls the model's experts on rows that are sorted into `groups`.
at::Tensor compute_experts(Pass& pass, const rt_experts& layer, const at::Tensor& sorted,
                           const ExpertGroups& groups);
// Adds the layer's bias, and the output of its LoRA adapter.
Tensors run_grouped_linear(Pass& pass, const rt_grouped_linear& layer);

}  // namespace runtime
