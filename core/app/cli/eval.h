#pragma once

#include "comm/world.h"
#include "plugin/experiment.h"

namespace runtime {

// Runs `runtime eval` on one rank. It scores the weights that load_newest_weights chooses.
void run_evaluation(const Experiment& experiment, const World& world, bool ema);

}  // namespace runtime
