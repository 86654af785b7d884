#pragma once

#include <runtime/strategy.hpp>

#include <set>
#include <vector>

namespace sharding {

struct BucketPlan {
  std::vector<int32_t> parameters;
  std::set<int32_t> units;  // of this pipeline stage, that use any of them
};

// Parameters share a bucket if they are stored alike and the same units use them, so tied and
// frozen ones get buckets of their own. With `spans_units`, neighbouring units may also share one.
std::vector<BucketPlan> pack(const rt::Blueprint& model, const rt::Layout& layout,
                             int64_t bucket_elements, bool spans_units);

}  // namespace sharding
