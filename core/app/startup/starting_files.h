// Locates or downloads the files that a model's settings name.
#pragma once

#include "comm/world.h"
#include "plugin/experiment.h"

namespace runtime {

// Returns [model] with a local path for each Hugging Face name. All ranks call it together.
Section fetch_starting_files(const Experiment& experiment, const World& world);

// A run's initial weights may be deleted, for example when another run prunes them. If they were
// the source of everything that the run exports, this substitutes the run's newest checkpoint.
void replace_lost_source(const Experiment& experiment, Section& settings);

// Throws if model.from does not exist, or is a run's folder.
void check_source(const Section& settings);

}  // namespace runtime
