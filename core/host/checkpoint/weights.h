// Loads or initialises the weights that a run starts from. Each rank fills only its own pieces.
#pragma once

#include "base/random.h"
#include "model/model.h"
#include "model/parameter.h"

namespace runtime {

// An element's initial value depends on `key`, the parameter's name and the element's index in the
// whole parameter, so it is the same under every layout.
void initialise(const Blueprint& model, Parameter& parameter, RandomKey key);
// Returns true if the initial values are useless without training: random, or an all-zero matrix.
bool starts_untrained(const Blueprint& model, int32_t parameter);

// Returns, in order, the `parameters` that load_starting_weights would leave untrained.
std::vector<int32_t> starting_untrained(const Model& model, const std::set<int32_t>& parameters);

// Returns a function that reads a whole parameter from its published files into CPU memory.
std::function<at::Tensor(int32_t parameter)> published_reader(const Model& model);

// Reads the sources that have a path, and initialises the rest. `is_wanted` filters the sources.
void load_starting_weights(const Model& model, Parameters& parameters, RandomKey key,
                           const std::function<bool(const WeightSource&)>& is_wanted = {});

}  // namespace runtime
