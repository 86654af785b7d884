// Which layers compute in FP8 or FP4, and how.
#pragma once

#include <optional>

#include "model/blueprint.h"
#include "quantise/format.h"
#include "settings/settings.h"

namespace runtime {

// The three matrices of a linear layer.
enum Operand : uint8_t { kInput, kWeight, kGradient, kOperands };

struct Recipe {
  Scaling scaling;
  Element values, gradients;
  bool emulated = false;
  bool is_delayed = false;

  Element element_of(Operand operand) const { return operand == kGradient ? gradients : values; }
  // As NVIDIA's Transformer Engine has it. `key` is for stochastic rounding.
  Cast cast(Operand operand, bool transposed, RandomKey key) const;
};

struct QuantisedLayer {
  int64_t number;  // among the units that are blocks, from 1
  Recipe recipe;
};

// By unit. Refuses what the device lacks.
std::vector<std::optional<QuantisedLayer>> plan_precision(const PrecisionSettings& precision,
                                                          const Blueprint& model);

}  // namespace runtime
