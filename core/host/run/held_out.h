// Validation never scores samples that were trained on, unless the user names them for it.
#pragma once

#include "checkpoint/manifest.h"
#include "run/job.h"

namespace runtime {

// Of the checkpoint that the model's weights start from, if they come from one.
std::optional<Manifest> starting_checkpoint(const Model& model);

// Refuses a [validation] that inherits the training samples, or shares some files with them.
void check_validation_is_apart(Job& job);

// Makes the job hold out the places that `trained` held out, so that appended samples all train.
void adopt_split(Job& job, const Manifest& trained);
// After that, refuses unless the held-out samples are still those that `trained` never saw.
void check_split(Job& job, const Manifest& trained);
// Does both, unless `trained` is of other data.
void keep_split_if_same_data(Job& job, const Manifest& trained);

// For `runtime eval` of weights that `trained` describes.
void check_evaluation_is_apart(Job& job, const Manifest& trained);

}  // namespace runtime
