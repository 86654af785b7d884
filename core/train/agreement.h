#pragma once

#include "train/job.h"

namespace runtime {

// Refuses ranks that differ from rank 0 in settings, plugins, version, device, mesh or the size of
// the data opened so far. It uses no collective, since those could hang on such ranks.
void check_ranks_agree(const Job& job);

}  // namespace runtime
