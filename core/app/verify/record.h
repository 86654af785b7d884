#pragma once

#include "comm/world.h"
#include "plugin/experiment.h"

namespace runtime {

constexpr const char* kGradientRole = "gradient";

// One rank's part in a run that is to be compared. It leaves a checkpoint of every step, with the
// gradients, and an event log that also has each step's loss, and checksums of the samples and the
// weights.
void record_run(const Experiment& experiment, const World& world, int steps);

}  // namespace runtime
