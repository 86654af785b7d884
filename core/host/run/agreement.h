#pragma once

#include "run/job.h"

namespace runtime {

// Returns what must match rank 0 for a rank to join the job: the settings, plugins and version.
Settings identity_of(const Experiment& experiment);

// Throws if a rank differs from rank 0 in its device, its mesh or the data opened so far. It uses
// no collective, since one could hang on such a rank.
void check_ranks_agree(Job& job);

}  // namespace runtime
