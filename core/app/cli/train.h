#pragma once

#include "comm/world.h"
#include "plugin/experiment.h"

namespace runtime {

// One rank's part of `runtime run`.
void run_training(const Experiment& experiment, const World& world);

}  // namespace runtime
