// The files that a model's settings name, as each rank finds them.
#pragma once

#include "comm/world.h"
#include "plugin/experiment.h"

namespace runtime {

// Gives [model] with a local copy for each name on the Hub. All ranks call it together.
Section fetch_starting_files(const Experiment& experiment, const World& world);

// A run outlives the weights that it started from, which may be a checkpoint that another run
// prunes. If they were the source of all that it exports, its own checkpoint has their files too.
void replace_lost_source(const Experiment& experiment, Section& settings);

// Refuses a model.from that does not exist, or is a run's folder.
void check_source(const Section& settings);

}  // namespace runtime
