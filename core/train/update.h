// The optimizer's arithmetic on flat tensors: fused on the CPU, and its ATen twin elsewhere.
#pragma once

#include "device/device.h"
#include "kernels/kernels.h"

namespace runtime {

struct UpdateTensors {
  at::Tensor weight, gradient;
  at::Tensor first_moment, second_moment, working;  // each may be undefined
};

// `clip_factor` is an fp32 scalar on the device, and takes the place of update.gradient_scale.
void apply_update(kernels::Update update, const at::Tensor& clip_factor,
                  const UpdateTensors& tensors);

// An fp64 scalar on the device.
at::Tensor sum_of_squares(const at::Tensor& flat);

}  // namespace runtime
