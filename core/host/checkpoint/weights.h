// The weights that a run starts from. Each rank fills only its own pieces.
#pragma once

#include "base/random.h"
#include "model/model.h"
#include "model/parameter.h"

namespace runtime {

// An element's initial value depends on `key`, the parameter's name and the element's index in the
// whole parameter, so it is the same under every layout.
void initialise(const Blueprint& model, Parameter& parameter, RandomKey key);
// Whether those values are of no use without training: random ones, or a whole matrix of zeros.
bool starts_untrained(const Blueprint& model, int32_t parameter);

// Those of `parameters` that load_starting_weights would fill with such values, in order.
std::vector<int32_t> starting_untrained(const Model& model, const std::set<int32_t>& parameters);

// Gives whole parameters, in main memory, from sources that are published files.
std::function<at::Tensor(int32_t parameter)> published_reader(const Model& model);

// Reads the sources that have a path, and initialises the rest. `is_wanted` may leave some out.
void load_starting_weights(const Model& model, Parameters& parameters, RandomKey key,
                           const std::function<bool(const WeightSource&)>& is_wanted = {});

}  // namespace runtime
