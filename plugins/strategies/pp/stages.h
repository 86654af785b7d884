#pragma once

#include <runtime/strategy.hpp>

#include <string>
#include <vector>

namespace pp {

// Returns each chunk's first unit, followed by the number of units. It uses `split_before` if that
// is set, and otherwise balances the chunks' costs.
std::vector<int32_t> cut_chunks(const rt::Options& options, const rt::Blueprint& model,
                                const rt::Layout& layout, int32_t stages, int32_t chunks_per_stage);

// Returns the carry keys that units before `boundary` write and that later units read.
std::vector<std::string> keys_crossing(const rt::Blueprint& model, int32_t boundary);

}  // namespace pp
