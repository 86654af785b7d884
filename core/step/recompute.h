#pragma once

#include <vector>

#include "config/section.h"
#include "model/blueprint.h"

namespace runtime {

enum class Recompute : uint8_t { kNone, kSelective, kFull };

// For each unit, what its backward pass computes again.
std::vector<Recompute> plan_recomputation(const Section& train, const Blueprint& model);

}  // namespace runtime
