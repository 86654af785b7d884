// How the commands that run a model begin.
#pragma once

#include "base/random.h"
#include "comm/world.h"
#include "layout/layout.h"

namespace runtime {

// Selects the device and the log, and gives the section to make the model from, with its files at
// hand. All ranks call it together.
PluginSection prepare_rank(const Experiment& experiment, const World& world);

// The root of one kind of randomness.
RandomKey root_key(const Experiment& experiment, const char* purpose);

// Whether the user has named weights to take the place of the run's checkpoints.
bool names_trained_weights(const Model& model);

// Of a source of trained weights on the command line, such as model.from, else of the run's newest
// checkpoint, else the starting weights. Gives the step if they are a checkpoint's. All ranks call
// it together.
std::optional<int64_t> load_newest_weights(const Experiment& experiment, const Model& model,
                                           const World& world, Layout& layout, bool averages);

}  // namespace runtime
