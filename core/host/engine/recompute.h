#pragma once

#include <vector>

#include "model/blueprint.h"
#include "settings/settings.h"

namespace runtime {

// For each unit, what its backward pass computes again.
std::vector<Recompute> plan_recomputation(const TrainSettings& train, const Blueprint& model);

}  // namespace runtime
