#include "sharding/sharder.h"

#include <runtime/experts.hpp>

#include <algorithm>

namespace sharding {
namespace {

Policy policy_for(const rt::Layout& layout, const BucketPlan& plan, Policy policy) {
  // Ranks along the tensor axis compute with the same experts, unless those are split among them.
  if (plan.has_experts)
    (policy.shard_axes != 0 ? policy.shard_axes : policy.replica_axes) |= RT_AXIS_TENSOR;
  // The only shard is the whole, and so needs no second buffer to be copied to.
  if (rt::parameter_group(layout, plan.parameters.front(), policy.shard_axes).size() == 1 &&
      !policy.offloads)
    policy.frees_values = policy.frees_gradients = false;
  return policy;
}

}  // namespace

void Sharder::setup(const rt::Layout& layout) {
  const bool spans_units =
      !policy_.frees_values && !policy_.frees_gradients && layout.info().updates_in_backward == 0;
  blocks_.allocator = [](int64_t count, rt_dtype dtype) { return rt::zeros({count}, dtype); };
  if (policy_.registers_buffers) {
    // A buffer can be registered with only one group, so this picks the one with the most traffic.
    const rt::Group shards = layout.group(policy_.shard_axes);
    blocks_.allocator = std::bind_front(
        &rt::Group::allocate, shards.size() > 1 ? shards : layout.group(policy_.replica_axes));
  }
  by_unit_.resize(model_.units().size());
  if (spans_units && policy_.shrinks_buckets) {
    policy_.bucket_elements =
        std::min(policy_.bucket_elements, bucket_elements_for_overlap(model_, layout));
  }
  for (const BucketPlan& plan : pack(model_, layout, policy_.bucket_elements, spans_units)) {
    const Policy policy = policy_for(layout, plan, policy_);
    frees_gradients_ |= policy.frees_gradients;
    Bucket& bucket = buckets_.emplace_back(layout, plan, policy, blocks_);
    for (const int32_t unit : plan.units) by_unit_[unit].push_back(&bucket);
  }
  for (DoubleBuffer* pair : {&blocks_.values, &blocks_.gradients, &blocks_.staging})
    pair->allocate(blocks_.allocator);
}

void Sharder::on_event(const rt_event& event) {
  switch (event.kind) {
    case RT_BEGIN_STEP:
      reducing_.clear();
      summing_.clear();
      offloading_.clear();
      for (Bucket& bucket : buckets_) bucket.begin_step();
      break;
    case RT_BEFORE_FORWARD:
      before_forward(event);
      break;
    case RT_AFTER_FORWARD:
      after_forward(event);
      break;
    case RT_BEFORE_BACKWARD:
      gather_for(event);
      for (Bucket* bucket : by_unit_[event.unit]) {
        if (bucket->trainable()) bucket->open_gradients();
      }
      if (event.next_unit < 0 || event.next_unit >= event.unit) break;
      for (Bucket* bucket : by_unit_[event.next_unit]) bucket->prefetch_gradients();
      break;
    case RT_GRADIENT_READY:
      on_gradient_ready(event);
      break;
    case RT_AFTER_BACKWARD:
      after_backward(event);
      break;
    case RT_FINISH_UNIT:
      for (Bucket* bucket : completed_by(event.unit)) bucket->finish_reduce();
      break;
    case RT_UNIT_UPDATED:
      for (Bucket* bucket : completed_by(event.unit)) bucket->release_gradients();
      break;
    case RT_FINISH_GRADIENTS:
      for (Bucket& bucket : buckets_) bucket.finish_shard_sum();
      for (Bucket& bucket : buckets_) bucket.finish_reduce();
      break;
    case RT_WEIGHTS_UPDATED:
      for (Bucket& bucket : buckets_)
        bucket.trainable() ? bucket.weights_changed() : bucket.release_values();
      break;
    case RT_WEIGHTS_LOADED:
      for (Bucket& bucket : buckets_) bucket.weights_changed();
      break;
    default:
      break;
  }
}

std::vector<Bucket*> Sharder::completed_by(int32_t unit) const {
  std::vector<Bucket*> completed;
  std::ranges::copy_if(by_unit_[unit], std::back_inserter(completed), [&](const Bucket* bucket) {
    return bucket->trainable() && bucket->first_unit() == unit;
  });
  std::ranges::reverse(completed);
  return completed;
}

void Sharder::gather_for(const rt_event& event) {
  for (Bucket* bucket : by_unit_[event.unit]) bucket->start_gather();
  for (Bucket* bucket : by_unit_[event.unit]) bucket->finish_gather();
  if (!policy_.overlap_gather || event.next_unit < 0) return;
  for (Bucket* bucket : by_unit_[event.next_unit]) bucket->start_gather();
}

void Sharder::release_values(int32_t unit) {
  for (Bucket* bucket : by_unit_[unit]) bucket->release_values();
}

// If this unit's backward pass follows at once, the previous unit would be prefetched during it.
// Keeping that one too therefore needs no more memory.
void Sharder::before_forward(const rt_event& event) {
  const int32_t previous = std::exchange(kept_unit_, -1);
  if (previous >= 0 && event.next_unit != event.unit) release_values(previous);
  gather_for(event);
}

void Sharder::after_forward(const rt_event& event) {
  const Reshard reshard = policy_.reshard_after_forward;
  if (event.backward_follows == 0 || reshard == Reshard::kAlways) return release_values(event.unit);
  if (reshard == Reshard::kNever || event.next_unit == event.unit) return;
  // Only the next unit's event tells whether that one is the last.
  if (policy_.overlap_gather && event.next_unit == event.unit + 1) {
    kept_unit_ = event.unit;
  } else {
    release_values(event.unit);
  }
}

// Reductions start in a fixed order, since ranks may use a parameter or not.
void Sharder::on_gradient_ready(const rt_event& event) {
  if (frees_gradients_ || !policy_.overlap_reduce) return;
  for (Bucket* bucket : by_unit_[event.unit]) {
    // A bucket has either parameters of one unit each, or parameters that all its units share.
    if (!bucket->is_shared() || bucket->first_unit() == event.unit)
      bucket->mark_ready(event.parameter);
  }
  for (Bucket* bucket : completed_by(event.unit)) {
    if (!bucket->is_ready()) break;
    bucket->start_reduce(/*last_micro_batch=*/true);
  }
}

void Sharder::after_backward(const rt_event& event) {
  // The previous unit's reduction overlapped with this backward pass, so its buffers can be freed.
  for (Bucket* bucket : reducing_) bucket->finish_shard_sum();
  for (Bucket* bucket : by_unit_[event.unit]) {
    if (bucket->first_unit() == event.unit || policy_.reshard_after_forward != Reshard::kNever)
      bucket->release_values();
  }
  std::vector<Bucket*> completed = completed_by(event.unit);
  if (completed.empty()) return;
  // Reductions across replicas and offloads each overlap with one more unit. Waiting longer would
  // let their memory pile up.
  for (Bucket* bucket : offloading_) bucket->finish_offload();
  for (Bucket* bucket : summing_) {
    if (bucket->replica_sum_holds_memory()) bucket->finish_replica_sum();
  }
  offloading_ = std::exchange(summing_, std::exchange(reducing_, std::move(completed)));
  for (Bucket* bucket : reducing_) {
    bucket->start_reduce(event.last_micro_batch != 0);
    if (!policy_.overlap_reduce) bucket->finish_reduce();
  }
}

}  // namespace sharding
