// Validation never scores samples that were trained on, unless the user names them for it.
#pragma once

#include "checkpoint/manifest.h"
#include "run/job.h"

namespace runtime {

// Returns the manifest of the checkpoint that the initial weights come from, if there is one.
std::optional<Manifest> starting_checkpoint(const Model& model);

// Throws if [validation] inherits the training samples, or shares some files with them.
void check_validation_is_apart(Job& job);

// Makes the job hold out the same indices as `trained`, so that appended samples are all trained
// on.
void adopt_split(Job& job, const Manifest& trained);
// Throws unless the held-out samples are still those of `trained`. Call it after adopt_split().
void check_split(Job& job, const Manifest& trained);
// Calls adopt_split() and check_split(), unless `trained` used other data.
void keep_split_if_same_data(Job& job, const Manifest& trained);

// Throws if `runtime eval` would score the samples that `trained` was trained on.
void check_evaluation_is_apart(Job& job, const Manifest& trained);

}  // namespace runtime
