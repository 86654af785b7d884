#pragma once

#include <functional>

#include "ops/layers.h"
#include "quantise/recipe.h"

namespace runtime {

// Describes how one call of `linear` quantises. The callbacks take a projection's index in the
// call, and the input has index 0.
struct LinearFormat {
  Recipe recipe;
  RandomKey key;
  // Maps a matrix's amax to the amax to scale by, for per-tensor scaling. It may be empty.
  std::function<at::Tensor(size_t, Operand, const at::Tensor& own)> largest{};
  // Observes each matrix once per pass. It may be empty.
  std::function<void(size_t, Operand, const at::Tensor&, const Quantised&)> observe{};
};

// Runs `linear` with quantised operands in all three matmuls. Biases are not quantised.
Tensors quantised_linear(const at::Tensor& input, const std::vector<Projection>& projections,
                         const LinearFormat& format);

}  // namespace runtime
