#pragma once

#include <vector>

#include "model/blueprint.h"
#include "settings/settings.h"

namespace runtime {

// Returns each unit's activation checkpointing mode.
std::vector<Recompute> plan_recomputation(const TrainSettings& train, const Blueprint& model);

}  // namespace runtime
