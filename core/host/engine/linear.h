#pragma once

#include "engine/pass.h"

namespace runtime {

// A parameter's handle also leads to its gradient buffer, into which the layer then accumulates.
Weight weight_of(const rt_tensor* handle);
Projection projection_of(const rt_tensor* weight, const rt_tensor* bias);

// Runs linear layers through the strategies, and then in the compute type, FP8 or FP4.
void run_linear(Pass& pass, const rt_linear& layer, rt_tensor** out);

}  // namespace runtime
