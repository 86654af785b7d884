#pragma once

#include <runtime/strategy.hpp>

#include <string>
#include <vector>

namespace pp {

// Each stage's first unit, and then the number of units: as `split_before` lists them, or else so
// that the stages cost as nearly the same as they can.
std::vector<int32_t> cut_stages(const rt::Options& options, const rt::Blueprint& model,
                                int32_t stages);

// The carry keys that units from `boundary` on read, and that earlier units wrote.
std::vector<std::string> keys_crossing(const rt::Blueprint& model, int32_t boundary);

}  // namespace pp
