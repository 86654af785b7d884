#pragma once

#include "quantise/recipe.h"

namespace runtime {

// On a GPU, compares the fused kernels and the run's FP8 or FP4 formats with their reference
// implementations, and fails if one differs. Attention tests itself at its first use.
// No other thread may use the device meanwhile.
void self_test_kernels();
void self_test_formats(const std::vector<std::optional<QuantisedLayer>>& layers);

}  // namespace runtime
