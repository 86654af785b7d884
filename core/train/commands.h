// What one rank does for each command.
#pragma once

#include "comm/world.h"
#include "config/experiment.h"

namespace runtime {

void run_training(const Experiment& experiment, const World& world);
// Of the run's newest checkpoint, or of the starting weights if there is none or the command line
// names them.
void run_evaluation(const Experiment& experiment, const World& world);

}  // namespace runtime
