// Checks FP8 and FP4 on the run's device: the cast against its reference implementation, and the
// GPU's matmul against the emulation.
#pragma once

#include "quantise/recipe.h"

namespace runtime {

std::vector<std::pair<std::string, Recipe>> checked_recipes();

// Counts the elements of all operands in which the cast differs from its reference.
int64_t differing_codes(const Recipe& recipe, c10::ScalarType type, bool is_quick = false);

// Returns the worst error in a bf16 layer's output and gradients, relative to each one's amax.
double matmul_error(Recipe recipe, bool is_quick = false);
constexpr double kAllowedMatmulError = 0x1p-5;

}  // namespace runtime
