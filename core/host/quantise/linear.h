#pragma once

#include <functional>

#include "ops/layers.h"
#include "quantise/recipe.h"

namespace runtime {

// One operand's part of the history. All are fp32 scalars on the device.
struct DelayedScale {
  at::Tensor expected;    // the amax to scale by, or 0 if there is no history yet
  at::Tensor own_factor;  // times the matrix's own amax, which stands in for no history
  at::Tensor recorded;    // collects this step's amax; undefined outside a step
};

// Describes how one call of `linear` quantises. The callbacks take a projection's index in the
// call, and the input has index 0.
struct LinearFormat {
  Recipe recipe;
  RandomKey key;
  // Returns an operand's history under delayed scaling. It may be empty.
  std::function<DelayedScale(size_t, Operand)> delayed{};
  // Returns where a weight's casts are kept for the rest of the step, or null. It may be empty.
  std::function<std::optional<BothWays>*(size_t)> kept_casts{};
  // Observes each matrix once per pass. It may be empty.
  std::function<void(size_t, Operand, const at::Tensor&, const Quantised&)> observe{};
};

// Runs `linear` with quantised operands in all three matmuls. Biases are not quantised.
Tensors quantised_linear(const at::Tensor& input, const std::vector<Projection>& projections,
                         const LinearFormat& format);

}  // namespace runtime
