// The weights that a run starts from. Each rank fills only its own pieces.
#pragma once

#include "base/random.h"
#include "model/model.h"
#include "model/parameter.h"

namespace runtime {

// An element's initial value depends on `key`, the parameter's name and the element's index in the
// whole parameter, so it is the same under every layout.
void initialise(const Blueprint& model, Parameter& parameter, RandomKey key);

// Reads `model.from` if it is set, and initialises the rest.
void load_starting_weights(const Model& model, Parameters& parameters, RandomKey key);

}  // namespace runtime
