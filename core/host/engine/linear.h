#pragma once

#include "engine/pass.h"

namespace runtime {

// For a parameter's handle, the result includes the gradient buffer that the layer accumulates in.
Weight weight_of(const rt_tensor* handle);
Projection projection_of(const rt_tensor* weight, const rt_tensor* bias);

std::vector<Projection> projections_of(const rt_linear& layer);
// Returns nothing if the layer runs in the compute dtype.
std::optional<LinearFormat> format_of(const Pass& pass, const rt_linear& layer);

// Passes a linear layer through the strategies, and runs it in the compute dtype, FP8 or FP4.
void run_linear(Pass& pass, const rt_linear& layer, rt_tensor** out);

}  // namespace runtime
