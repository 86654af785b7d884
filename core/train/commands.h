// What one rank does for each command.
#pragma once

#include "comm/meeting.h"
#include "config/experiment.h"

namespace runtime {

Timeouts timeouts_of(const Experiment& experiment);

void run_training(const Experiment& experiment, const World& world);
// Of the run's newest checkpoint, or of the starting weights if there is none or the command line
// names them.
void run_evaluation(const Experiment& experiment, const World& world);

}  // namespace runtime
