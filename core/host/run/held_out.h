// Validation never scores samples that were trained on, unless the user names them for it.
#pragma once

#include "checkpoint/manifest.h"
#include "run/job.h"

namespace runtime {

// Returns the manifest of the checkpoint that the initial weights come from, if there is one.
std::optional<Manifest> starting_checkpoint(const Model& model);

// Throws if [validation] inherits the training samples, or shares some files with them.
void check_validation_is_apart(Job& job);

// Makes the job read its data as the run that it resumes did, and hold out the same indices. So
// appended samples are all trained on. Call it before any dataset is opened.
void continue_split(Job& job, const Manifest& resumed);
// Throws unless the held-out samples are still those of `resumed`.
void check_split(Job& job, const Manifest& resumed);
// Does both for a new run, but only for the datasets that `trained` has used.
void keep_split_if_same_data(Job& job, const Manifest& trained);

// Throws if `runtime eval` would score the samples that `trained` was trained on.
void check_evaluation_is_apart(Job& job, const Manifest& trained);

}  // namespace runtime
