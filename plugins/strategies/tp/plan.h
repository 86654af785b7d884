// Decides which parameters are split, and how.
#pragma once

#include <runtime/strategy.hpp>

#include <vector>

namespace tp {

constexpr int32_t kWhole = -1, kColumn = 0, kRow = 1;  // the dimension of an [out, in] weight

struct Split {
  int32_t dimension = kWhole;
  // This is true if the model declared the axis, and so expects split activations. If only the
  // user's plan asks for the split, the activations are reassembled around the layer.
  bool declared = false;
  bool of_heads = false;
  std::vector<rt_range> ranges;  // this rank's
  int64_t whole_size = 0;
};

// Returns one Split per parameter. Refuses an inconsistent plan, and sizes that cannot be split
// `size` ways.
std::vector<Split> plan_splits(const rt::Options& options, const rt::Blueprint& model, int32_t rank,
                               int32_t size);

}  // namespace tp
