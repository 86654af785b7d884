// Weights that a checkpoint does not hold, but names by their source and its hash.
#pragma once

#include "base/random.h"
#include "checkpoint/checkpoint.h"
#include "comm/world.h"
#include "model/model.h"

namespace runtime {

// Reads all that checkpoints refer to, each rank its share. All ranks call this together, once.
StoredSources hash_sources(const Model& model, const World& world);

// Loads what the checkpoint holds, and the rest from the model's sources, whose hashes are `now`.
// Refuses a checkpoint of another model, and a source that has changed.
void load_saved_weights(Checkpoint& checkpoint, const Model& model, const StoredSources& now,
                        Parameters& parameters, RandomKey key);

}  // namespace runtime
