#include "sharding/packing.h"

#include <runtime/experts.hpp>

#include <algorithm>
#include <map>
#include <tuple>

namespace sharding {

int64_t bucket_elements_for_overlap(const rt::Blueprint& model, const rt::Layout& layout) {
  constexpr int64_t kBuckets = 64, kLeastElements = 1 << 16;
  const std::vector<const rt_parameter*> parameters = model.parameters();
  int64_t trainable = 0;
  for (int32_t index = 0; index < std::ssize(parameters); ++index) {
    if (layout.parameter(index).trainable == 0) continue;
    trainable +=
        rt::element_count({parameters[index]->shape, static_cast<size_t>(parameters[index]->ndim)});
  }
  return std::max(trainable / kBuckets, kLeastElements);
}

std::vector<BucketPlan> pack(const rt::Blueprint& model, const rt::Layout& layout,
                             int64_t bucket_elements, bool spans_units) {
  const std::vector<const rt_unit*> units = model.units();
  const std::vector<const rt_parameter*> parameters = model.parameters();
  std::vector<std::vector<int32_t>> users(parameters.size());
  for (int32_t unit = 0; unit < std::ssize(units); ++unit) {
    for (const int32_t index : std::span(units[unit]->parameters, units[unit]->parameter_count))
      users[index].push_back(unit);
  }

  struct Open {
    size_t plan;
    int64_t elements = 0;
  };
  std::map<std::tuple<std::vector<int32_t>, int32_t, rt_dtype, bool, bool>, Open> open;
  std::vector<BucketPlan> plans;
  for (int32_t index = 0; index < std::ssize(users); ++index) {
    const rt_local_parameter local = layout.parameter(index);
    if (local.present == 0) continue;
    // Ranks that hold the same elements must shard them identically, so those cannot share a bucket
    // with parameters whose size differs by rank. Stages that share a parameter see all its users.
    const bool joins_neighbours = spans_units && users[index].size() == 1;
    const bool has_experts = rt::has_experts(*parameters[index]);
    const auto key = std::tuple(joins_neighbours ? std::vector{-1} : users[index], local.trainable,
                                local.compute_dtype, local.split != 0, has_experts);
    const auto [bucket, is_new] = open.try_emplace(key, Open{plans.size()});
    if (is_new) plans.emplace_back();

    BucketPlan& plan = plans[bucket->second.plan];
    plan.parameters.push_back(index);
    plan.is_shared = !joins_neighbours;
    plan.has_experts = has_experts;
    for (const int32_t unit : users[index]) {
      if (layout.unit(unit).present != 0) plan.units.insert(unit);
    }
    bucket->second.elements += rt::element_count({local.shape, static_cast<size_t>(local.ndim)});
    if (bucket_elements > 0 && bucket->second.elements >= bucket_elements) open.erase(bucket);
  }
  // With no bias between them, the weights of the query, key and value form one matrix.
  for (BucketPlan& plan : plans) {
    std::ranges::stable_partition(plan.parameters,
                                  [&](int32_t index) { return layout.parameter(index).ndim > 1; });
  }
  return plans;
}

}  // namespace sharding
