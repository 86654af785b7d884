// Decides which layers compute in FP8 or FP4, and with which recipe.
#pragma once

#include <optional>

#include "model/blueprint.h"
#include "quantise/format.h"
#include "settings/settings.h"

namespace runtime {

// A linear layer quantises three matrices.
enum Operand : uint8_t { kInput, kWeight, kGradient, kOperands };

struct Recipe {
  Scaling scaling;
  Element values, gradients;
  bool emulated = false;
  bool is_delayed = false;

  Element element_of(Operand operand) const { return operand == kGradient ? gradients : values; }
  // Returns the cast that NVIDIA's Transformer Engine uses. `key` seeds stochastic rounding.
  Cast cast(Operand operand, bool transposed, RandomKey key) const;
};

struct QuantisedLayer {
  int64_t number;  // among the units that are blocks, from 1
  Recipe recipe;
};

// Returns each unit's recipe. Throws if the device does not support it.
std::vector<std::optional<QuantisedLayer>> plan_precision(const PrecisionSettings& precision,
                                                          const Blueprint& model);

}  // namespace runtime
