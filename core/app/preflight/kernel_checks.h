// Compares every fused kernel with its reference implementation, forward and backward. `runtime
// doctor` runs these checks on the user's device, and the tests run them on each build.
#pragma once

#include <functional>
#include <string>

#include "ops/difference.h"

namespace runtime {

// Generates the same random inputs for both sides of a comparison.
struct CheckInputs {
  c10::ScalarType rounded_to, type;
  bool is_quick = false;  // for the self-test at the start of a run

  // Returns `first`, followed by `others` unless the check is quick.
  template <typename Case>
  std::vector<Case> cases(std::vector<Case> first, const std::vector<Case>& others) const {
    if (!is_quick) first.insert(first.end(), others.begin(), others.end());
    return first;
  }
  at::Tensor normal(at::IntArrayRef shape, double spread = 1, double mean = 0) const;
};

// Appends the layer's outputs, and the gradients of its inputs.
void both_passes(const CheckInputs& given, const Tensors& inputs,
                 const std::function<Tensors(const Tensors&)>& layer, Tensors& results);

struct KernelCheck {
  std::string name;
  std::function<Tensors(const CheckInputs&)> compute;
  c10::ScalarType reference_type = at::kFloat;
};

std::vector<KernelCheck> kernel_checks();

// Returns the worst difference between the check on device() in `type` and the reference
// implementation in fp32 on the CPU.
double kernel_error(const KernelCheck& check, c10::ScalarType type, bool is_quick = false);

}  // namespace runtime
