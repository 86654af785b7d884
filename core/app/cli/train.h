#pragma once

#include "comm/world.h"
#include "plugin/experiment.h"

namespace runtime {

// Runs `runtime run` on one rank. The training loop is in host/run/trainer.cpp.
void run_training(const Experiment& experiment, const World& world);

}  // namespace runtime
