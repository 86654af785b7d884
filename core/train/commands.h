// What one rank does for each command.
#pragma once

#include "comm/meeting.h"
#include "config/experiment.h"

namespace runtime {

Timeouts timeouts_of(const Experiment& experiment);

void run_training(const Experiment& experiment, const World& world);
// Of the weights that load_newest_weights chooses.
void run_evaluation(const Experiment& experiment, const World& world, bool averages);

}  // namespace runtime
