// How the commands that run a model begin.
#pragma once

#include "comm/store.h"
#include "run/job.h"

namespace runtime {

// Selects the device and the log, and gives the section to make the model from, with its files at
// hand. All ranks call it together.
PluginSection prepare_rank(const Experiment& experiment, const World& world);
// Prepares the rank, and then creates the model and the strategies.
std::unique_ptr<Job> start_job(const Experiment& experiment, const World& world);
Timeouts timeouts_of(const RunSettings& run);

// Whether the user has named weights to take the place of the run's checkpoints.
bool names_trained_weights(const Model& model);

// Of a source of trained weights on the command line, such as model.from, else of the run's newest
// checkpoint, else the starting weights. Gives the step if they are a checkpoint's. All ranks call
// it together.
std::optional<int64_t> load_newest_weights(const Experiment& experiment, const Model& model,
                                           const World& world, Parameters& parameters,
                                           Quantiser* quantiser, bool averages);

}  // namespace runtime
