// Detects frozen weights that are random or untrained. train.allow_random_frozen disables this.
#pragma once

#include <functional>

#include "model/model.h"

namespace runtime {

using ParameterChoice = std::function<bool(int32_t parameter)>;

// Throws if a parameter for which `is_frozen` is true would start from random values.
void check_none_is_random(const Experiment& experiment, const Model& model,
                          const ParameterChoice& is_frozen);

// Checks a new run's frozen weights, on one rank. It skips a run that resumes.
void check_frozen_weights(const Experiment& experiment, const Model& model);

}  // namespace runtime
