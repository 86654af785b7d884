#pragma once

#include "comm/world.h"
#include "plugin/experiment.h"

namespace runtime {

constexpr const char* kGradientRole = "gradient";

// Runs one rank of a run for comparison. It saves a checkpoint with gradients at every step, and
// logs each step's loss and the checksums of its samples and weights.
void record_run(const Experiment& experiment, const World& world, int steps);

}  // namespace runtime
