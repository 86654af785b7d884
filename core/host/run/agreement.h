#pragma once

#include "run/job.h"

namespace runtime {

// What a rank must share with rank 0 to join its job: the settings, the plugins and the version.
Settings identity_of(const Experiment& experiment);

// Refuses ranks that differ from rank 0 in the device, the mesh or
// the data opened so far. It uses no collective, since those could hang on such ranks.
void check_ranks_agree(const Job& job);

}  // namespace runtime
