#pragma once

#include <runtime/strategy.hpp>

#include <set>
#include <vector>

namespace sharding {

struct BucketPlan {
  std::vector<int32_t> parameters;
  std::set<int32_t> units;  // the units of this pipeline stage that use the parameters
  bool is_shared = false;   // Every one of those units uses all the parameters.
  bool has_experts = false;
};

// Returns a bucket size at which only a small share of the gradients is reduced after the backward
// pass. It is the same on all ranks.
int64_t bucket_elements_for_overlap(const rt::Blueprint& model, const rt::Layout& layout);

// Parameters share a bucket if they are stored alike and the same units use them, so tied and
// frozen ones get separate buckets. With `spans_units`, adjacent units may also share a bucket.
std::vector<BucketPlan> pack(const rt::Blueprint& model, const rt::Layout& layout,
                             int64_t bucket_elements, bool spans_units);

}  // namespace sharding
