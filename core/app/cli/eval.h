#pragma once

#include "comm/world.h"
#include "plugin/experiment.h"

namespace runtime {

// One rank's part of `runtime eval`. It scores the weights that load_newest_weights chooses.
void run_evaluation(const Experiment& experiment, const World& world, bool averages);

}  // namespace runtime
