#pragma once

#include "startup/startup.h"

namespace runtime {

// Runs `runtime eval` on one rank. It scores the weights that load_newest_weights chooses.
void run_evaluation(const Experiment& experiment, const World& world, WeightChoice weights);

}  // namespace runtime
