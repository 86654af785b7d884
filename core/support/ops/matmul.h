// The matmuls of the linear layers and of the loss. They run without autograd.
#pragma once

#include "device/device.h"

namespace runtime {

// Computes result = left right + bias, or with `accumulates`, result += left right. `bias` is
// [columns], or undefined. On a GPU, the result may be fp32 for 16-bit operands.
void matmul_into(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right,
                 const at::Tensor& bias, bool accumulates = false);

at::Tensor matmul(const at::Tensor& left, const at::Tensor& right, const at::Tensor& bias);

// Does the same as matmul_into with our own kernel, for fp32 on the CPU and a depth of at least 1.
void matmul_by_kernel(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right,
                      const at::Tensor& bias, bool accumulates);

}  // namespace runtime
