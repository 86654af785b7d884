// Weights that a checkpoint does not hold, but names by their source and its hash.
#pragma once

#include "base/random.h"
#include "checkpoint/checkpoint.h"
#include "comm/world.h"
#include "model/model.h"

namespace runtime {

// Reads all that checkpoints refer to, each rank its share. All ranks call this together, once.
StoredSources hash_sources(const Model& model, const World& world);

// Refuses a checkpoint of another model, or whose sources differ from those that are there `now`.
void check_fits(const Checkpoint& checkpoint, const Model& model, const StoredSources& now);
// After that check, loads what the checkpoint holds, and the rest from the model's sources.
void load_saved_weights(Checkpoint& checkpoint, const Model& model, const StoredSources& now,
                        Parameters& parameters, RandomKey key);

}  // namespace runtime
