// The optimizer's arithmetic on flat tensors: fused kernels, and their reference implementations.
#pragma once

#include "device/device.h"
#include "kernels/kernels.h"

namespace runtime {

struct TensorUpdate {
  kernels::Update numbers;
  at::Tensor weight, gradient;
  at::Tensor first_moment, second_moment, working;  // each may be undefined
  at::Tensor ema;                                   // fp32, or undefined
};

// `gradient_factor` is an fp32 scalar on the device, and takes the place of gradient_scale. If it
// is NaN, nothing changes, so the device can skip a step without synchronising with the CPU.
void apply_updates(const std::vector<TensorUpdate>& updates, const at::Tensor& gradient_factor);

// Returns each tensor's sum of squares, as fp64 [flats] on the device. The tensors are fp32 or
// bf16.
at::Tensor sums_of_squares(const Tensors& flats);

}  // namespace runtime
