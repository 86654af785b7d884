// A checkpoint refers to frozen weights by their source and its hash, instead of storing them.
#pragma once

#include "base/random.h"
#include "checkpoint/checkpoint.h"
#include "comm/world.h"
#include "model/model.h"

namespace runtime {

// Hashes the referenced sources, with the work split over the ranks. All ranks call it once.
StoredSources hash_sources(const Model& model, const World& world);

// Throws if the checkpoint is from another model, or if its sources differ from those in `now`.
void check_fits(const Checkpoint& checkpoint, const Model& model, const StoredSources& now);
// Calls check_fits(), and loads the stored weights from the checkpoint and the rest from sources.
void load_saved_weights(Checkpoint& checkpoint, const Model& model, const StoredSources& now,
                        Parameters& parameters, RandomKey key);

}  // namespace runtime
