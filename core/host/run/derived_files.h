// Supplies the files that a model derives; see rt_derived_extension.
#pragma once

#include "comm/world.h"
#include "model/blueprint.h"
#include "plugin/experiment.h"

namespace runtime {

// Rank 0 takes the text from the run's checkpoints, or else makes it, and all ranks get its text or
// its error. Both arguments must outlive the result.
Deriver deriver_for(const Experiment& experiment, const World& world);
// Does the same for a single process, which looks only in that checkpoint.
Deriver deriver_for(const fs::path& checkpoint);

}  // namespace runtime
