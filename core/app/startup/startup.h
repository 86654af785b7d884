// Holds the start-up steps shared by the commands that run a model.
#pragma once

#include "comm/store.h"
#include "run/job.h"

namespace runtime {

// Downloads the model's files, and sets up the log and the device. Returns [model] with local
// paths. All ranks call it together.
PluginSection prepare_rank(const Experiment& experiment, const World& world);
// Prepares the rank, and then creates the model and the strategies.
std::unique_ptr<Job> start_job(const Experiment& experiment, const World& world);
Timeouts timeouts_of(const RunSettings& run);

// Holds the flags --ema and --best.
struct WeightChoice {
  bool ema = false, best = false;
};

// Returns true if the command line names weights to use instead of the run's checkpoints.
bool names_trained_weights(const Model& model);

// Loads the first that exists of: trained weights named on the command line, the run's newest or
// best checkpoint, and the initial weights. Returns a checkpoint's step. All ranks call it
// together.
std::optional<int64_t> load_newest_weights(const Experiment& experiment, const Model& model,
                                           const World& world, Parameters& parameters,
                                           Quantiser* quantiser, WeightChoice choice);

}  // namespace runtime
