// Weights that are of no use as they start, and that nothing would train.
// train.allow_random_frozen turns these checks off.
#pragma once

#include <functional>

#include "model/model.h"

namespace runtime {

using ParameterChoice = std::function<bool(int32_t parameter)>;

// Refuses if one of the chosen parameters would start from random values and not train.
void check_none_is_random(const Experiment& experiment, const Model& model,
                          const ParameterChoice& is_frozen);

// Before training, on one rank. It passes a run that goes on from a checkpoint.
void check_frozen_weights(const Experiment& experiment, const Model& model);

}  // namespace runtime
