// Every fused kernel against its ATen twin, forward and backward. `runtime doctor` runs these on
// the user's device, and the tests run them on each build of the kernels.
#pragma once

#include <functional>
#include <string>

#include "device/device.h"

namespace runtime {

// The same random values on both sides of a comparison.
struct CheckInputs {
  c10::ScalarType rounded_to, type;

  at::Tensor normal(at::IntArrayRef shape, double spread = 1, double mean = 0) const;
};

// Appends the layer's outputs, and the gradients of its inputs.
void both_passes(const CheckInputs& given, const Tensors& inputs,
                 const std::function<Tensors(const Tensors&)>& layer, Tensors& results);

// Of an element, as a share of its tensor's largest; infinite if one is not finite.
double worst_difference(const Tensors& got, const Tensors& expected);

struct KernelCheck {
  std::string name;
  std::function<Tensors(const CheckInputs&)> compute;
};

std::vector<KernelCheck> kernel_checks();

// The worst difference between the check as device() says and in `type`, and the twin in fp32 on
// the CPU.
double kernel_error(const KernelCheck& check, c10::ScalarType type);
double allowed_kernel_error(c10::ScalarType type);

}  // namespace runtime
