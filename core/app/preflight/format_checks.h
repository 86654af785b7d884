// FP8 and FP4 on the run's device: the kernel against its twin, and the GPU's product against the
// emulation.
#pragma once

#include "quantise/recipe.h"

namespace runtime {

std::vector<std::pair<std::string, Recipe>> checked_recipes();

// The elements in which the kernel and its twin differ, over all operands.
int64_t differing_codes(const Recipe& recipe, c10::ScalarType type, bool is_quick = false);

// Of a bf16 layer's output and gradients, as a share of each one's largest element.
double product_error(Recipe recipe, bool is_quick = false);
constexpr double kAllowedProductError = 0x1p-5;

}  // namespace runtime
