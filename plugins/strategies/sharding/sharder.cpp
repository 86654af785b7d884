#include "sharding/sharder.h"

#include <map>
#include <tuple>

namespace sharding {

Sharder::Sharder(const rt::Blueprint& model, Policy policy)
    : model_(model), policy_(std::move(policy)) {}

void Sharder::setup(const rt::Layout& layout) {
  const std::vector<const rt_unit*> units = model_.units();
  std::vector<std::vector<int32_t>> users(model_.parameters().size());
  for (int32_t unit = 0; unit < std::ssize(units); ++unit) {
    for (int32_t i = 0; i < units[unit]->parameter_count; ++i) {
      users[units[unit]->parameters[i]].push_back(unit);
    }
  }
  // Parameters share a bucket if the same units use them and they are stored alike. So tied and
  // frozen ones get buckets of their own.
  std::map<std::tuple<std::vector<int32_t>, int32_t, rt_dtype>, std::vector<int32_t>> groups;
  for (int32_t index = 0; index < std::ssize(users); ++index) {
    const rt_local_parameter local = layout.parameter(index);
    groups[{users[index], local.trainable, local.compute_dtype}].push_back(index);
  }
  by_unit_.resize(units.size());
  for (const auto& [key, parameters] : groups) {
    const std::vector<int32_t>& used_by = std::get<0>(key);
    buckets_.push_back(
        {Bucket(layout, parameters, policy_.shard_axes), used_by.empty() ? -1 : used_by.front()});
    for (const int32_t unit : used_by) by_unit_[unit].push_back(&buckets_.back());
  }
}

void Sharder::on_event(const rt_event& event) {
  switch (event.kind) {
    case RT_BEGIN_STEP:
      for (Entry& entry : buckets_) entry.bucket.begin_step();
      break;
    case RT_BEFORE_FORWARD:
      gather_for(event);
      break;
    case RT_AFTER_FORWARD:
      after_forward(event);
      break;
    case RT_BEFORE_BACKWARD:
      gather_for(event);
      for (Entry* entry : by_unit_[event.unit]) {
        if (entry->bucket.trainable()) entry->bucket.open_gradients();
      }
      break;
    case RT_AFTER_BACKWARD:
      after_backward(event);
      break;
    case RT_FINISH_GRADIENTS:
      finish_reductions();
      [[fallthrough]];
    case RT_WEIGHTS_CHANGED:
      for (Entry& entry : buckets_) entry.bucket.release_values();
      break;
    default:
      break;
  }
}

void Sharder::gather_for(const rt_event& event) {
  for (Entry* entry : by_unit_[event.unit]) entry->bucket.finish_gather();
  if (!policy_.prefetch || event.next_unit < 0) return;
  for (Entry* entry : by_unit_[event.next_unit]) entry->bucket.start_gather();
}

void Sharder::after_forward(const rt_event& event) {
  const std::string& reshard = policy_.reshard_after_forward;
  const bool keep =
      reshard == "never" || (reshard == "except_last" && event.next_unit == event.unit);
  if (keep && event.backward_follows != 0) return;
  for (Entry* entry : by_unit_[event.unit]) entry->bucket.release_values();
}

void Sharder::after_backward(const rt_event& event) {
  // The unit before had this one's whole backward pass to finish, and its buffers can go.
  finish_reductions();
  for (Entry* entry : by_unit_[event.unit]) {
    const bool done = entry->first_unit == event.unit;
    if (done || policy_.reshard_after_forward != "never") entry->bucket.release_values();
    if (!done || !entry->bucket.trainable()) continue;
    entry->bucket.start_reduce();
    reducing_.push_back(&entry->bucket);
  }
}

void Sharder::finish_reductions() {
  for (Bucket* bucket : reducing_) bucket->finish_reduce();
  reducing_.clear();
}

}  // namespace sharding
