// Checks the settings and the data of a training run before its first step.
#pragma once

#include "run/job.h"
#include "telemetry/profile.h"

namespace runtime {

// Returns nullopt if this rank records no profile.
std::optional<Profile> profile_of(const Job& job);
// Checks the settings that only training needs, and opens and checks the data. `resumed` describes
// the checkpoint that the run will continue from.
void open_data(Job& job, const std::optional<Manifest>& resumed);
// Describes the run at step 0. All ranks call it together. Hashing the inputs reads all frozen
// weights, and only a run that saves or loads checkpoints needs it.
Manifest describe_run(Job& job, const std::optional<Manifest>& resumed, bool with_hashes);
// Returns a text such as "2,000 samples", for the log.
std::string describe_data(Job& job, const Manifest& run);

}  // namespace runtime
