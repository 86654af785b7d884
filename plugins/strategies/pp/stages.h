#pragma once

#include <runtime/strategy.hpp>

#include <string>
#include <vector>

namespace pp {

// Returns each stage's first unit, followed by the number of units. It uses `split_before` if that
// is set, and otherwise balances the stages' costs.
std::vector<int32_t> cut_stages(const rt::Options& options, const rt::Blueprint& model,
                                int32_t stages);

// Returns the carry keys that units before `boundary` write and that later units read.
std::vector<std::string> keys_crossing(const rt::Blueprint& model, int32_t boundary);

}  // namespace pp
