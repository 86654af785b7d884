#pragma once

#include <functional>

#include "ops/layers.h"
#include "quantise/recipe.h"

namespace runtime {

// How one call of `linear` quantises. Each function gets the place of a projection in the call, and
// the input goes with the first.
struct LinearFormat {
  Recipe recipe;
  RandomKey key;
  // For one scale a tensor: from its largest magnitude to the one to scale by. May be empty.
  std::function<at::Tensor(size_t, Operand, const at::Tensor& own)> largest{};
  // Sees each matrix once a pass. May be empty.
  std::function<void(size_t, Operand, const at::Tensor&, const Quantised&)> observe{};
};

// `linear`, with quantised operands in all three products. Biases are not quantised.
Tensors quantised_linear(const at::Tensor& input, const std::vector<Projection>& projections,
                         const LinearFormat& format);

}  // namespace runtime
