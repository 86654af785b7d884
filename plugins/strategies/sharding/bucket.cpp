#include "sharding/bucket.h"

#include <runtime/experts.hpp>

#include <algorithm>

namespace sharding {
namespace {

// Parameters and shards start at multiples of this many elements, for vector loads and tensor
// cores.
constexpr int64_t kAlignment = 64;

int64_t round_up(int64_t count, int64_t multiple) {
  return (count + multiple - 1) / multiple * multiple;
}

rt::Shape shape_of(const rt_local_parameter& parameter) {
  return {parameter.shape, parameter.shape + parameter.ndim};
}

}  // namespace

Bucket::Bucket(const rt::Layout& layout, const BucketPlan& plan, const Policy& policy,
               SharedBlocks& blocks)
    : layout_(layout),
      parameters_(plan.parameters),
      shards_(rt::parameter_group(layout, plan.parameters.front(), policy.shard_axes)),
      replicas_(rt::parameter_group(layout, plan.parameters.front(), policy.replica_axes)),
      first_unit_(plan.units.empty() ? -1 : *plan.units.begin()),
      is_shared_(plan.is_shared),
      frees_values_(policy.frees_values) {
  const rt_local_parameter kind = layout.parameter(plan.parameters.front());
  shares_update_ = policy.replicas_share_update && kind.trainable != 0;
  std::vector<int64_t> starts{0};
  for (const int32_t index : plan.parameters) {
    starts.push_back(starts.back() +
                     round_up(rt::element_count(shape_of(layout.parameter(index))), kAlignment));
  }
  const int64_t count = round_up(
      starts.back(), kAlignment * shards_.size() * (shares_update_ ? replicas_.size() : 1));

  // A bucket that several units use cannot be double-buffered, so it gets dedicated memory.
  const auto source = [&](bool frees, DoubleBuffer& pair) -> Buffer::Source {
    if (!frees || (policy.permanent_buffers && plan.units.size() > 1))
      return {.permanent = blocks.allocator};
    return {policy.permanent_buffers && !plan.units.empty() ? &pair : nullptr, first_unit_};
  };
  values_ = Buffer(count, kind.compute_dtype, source(frees_values_, blocks.values));
  const int64_t shard_count = count / shards_.size();
  value_shard_ = policy.offloads
                     ? rt::zeros_in_main_memory(shard_count, kind.compute_dtype, /*pinned=*/true)
                 : frees_values_ ? blocks.allocator(shard_count, kind.compute_dtype)
                                 : local_slice(values_.tensor(), shards_);
  master_ = shares_update_ ? local_slice(value_shard_, replicas_) : value_shard_;
  if (kind.master_dtype != kind.compute_dtype) {
    working_ = master_;
    master_ = policy.offloads
                  ? rt::zeros_in_main_memory(shard_count, kind.master_dtype, /*pinned=*/false)
                  : rt::zeros(working_.shape(), kind.master_dtype);
  }

  if (kind.trainable != 0) {
    const auto permanent_if = [&](bool wanted) {
      return Buffer::Source{.permanent = wanted ? blocks.allocator : nullptr};
    };
    const Buffer::Source kept = permanent_if(
        !policy.offloads && (layout.info().updates_in_backward == 0 || plan.units.empty()));
    const Buffer::Source staging = permanent_if(policy.permanent_buffers);
    if (policy.offloads)
      offloaded_gradient_ =
          rt::zeros_in_main_memory(shard_count, kind.gradient_dtype, /*pinned=*/true);
    gradients_ = Buffer(count, kind.gradient_dtype,
                        policy.frees_gradients ? source(true, blocks.gradients) : kept);
    if (policy.frees_gradients) gradient_shard_ = Buffer(shard_count, kind.gradient_dtype, kept);
    shard_sum_ = Reduction(shards_, gradients_.tensor(), /*scatter=*/true, kind.reduce_dtype,
                           policy.frees_gradients ? source(true, blocks.staging) : staging);
    replica_sum_ =
        Reduction(replicas_, gradient_shard_ ? gradient_shard_.tensor() : shard_sum_.result(),
                  shares_update_, kind.reduce_dtype, staging);
  }
  place(policy, starts);
}

void Bucket::place(const Policy& policy, const std::vector<int64_t>& starts) const {
  const int64_t first = value_shard_.numel() * shards_.rank() +
                        (shares_update_ ? master_.numel() * replicas_.rank() : 0);
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const rt::Shape shape = shape_of(layout_.parameter(parameters_[i]));
    const int64_t begin = std::clamp(starts[i], first, first + master_.numel());
    const int64_t end =
        std::clamp(starts[i] + rt::element_count(shape), first, first + master_.numel());
    const auto whole = [&](const rt::Tensor& flat) {
      return flat ? rt::alias(flat, starts[i], shape) : flat;
    };
    const auto own = [&](const rt::Tensor& flat) {
      return flat ? rt::alias(flat, begin - first, {end - begin}) : flat;
    };
    layout_.place(
        parameters_[i],
        {.value = whole(values_.tensor()),
         .gradient = whole(gradients_.tensor()),
         .offset = begin < end ? begin - starts[i] : 0,
         .master = own(master_),
         .master_gradient = own(offloaded_gradient_ ? offloaded_gradient_ : replica_sum_.result()),
         .working = own(working_),
         .split_axes = policy.shard_axes | (shares_update_ ? policy.replica_axes : 0),
         .summed_axes = policy.shard_axes | policy.replica_axes});
  }
}

void Bucket::start_gather() {
  if (std::exchange(gathered_, true)) return;
  values_.hold();
  gathering_ = shards_.all_gather(values_.tensor(), value_shard_);
}

void Bucket::finish_gather() {
  start_gather();
  gathering_.wait();
}

void Bucket::release_values() {
  gathering_.wait();
  if (!frees_values_) return;
  gathered_ = false;
  values_.release();
}

void Bucket::weights_changed() {
  release_values();
  gathered_ = false;
  if (shares_update_) replicas_.all_gather(value_shard_, working_ ? working_ : master_).wait();
}

void Bucket::begin_step() {
  whole_is_open_ = shard_has_gradient_ = is_last_micro_batch_ = false;
  unready_ = {parameters_.begin(), parameters_.end()};
}

void Bucket::prefetch_gradients() {
  if (!offloaded_gradient_ || shards_.size() > 1 || is_last_micro_batch_) return;
  if (!std::exchange(shard_has_gradient_, false)) return;
  finish_offload();
  gradients_.hold();
  whole_is_open_ = true;
  fetching_ = rt::start_copy(gradients_.tensor(), offloaded_gradient_);
}

void Bucket::open_gradients() {
  finish_shard_sum();
  prefetch_gradients();
  fetching_.wait();
  if (std::exchange(whole_is_open_, true)) return;
  gradients_.hold();
  for (const int32_t index : parameters_) layout_.reset_gradient(index);
}

void Bucket::start_reduce(bool last_micro_batch) {
  if (std::exchange(is_last_micro_batch_, is_last_micro_batch_ || last_micro_batch)) return;
  if (!gradient_shard_ && !last_micro_batch) return;  // the unsharded gradients accumulate
  finish_offload();
  if (gradient_shard_) gradient_shard_.hold();
  if (offloaded_gradient_ && shard_has_gradient_)
    fetching_ = rt::start_copy(gradient_shard_.tensor(), offloaded_gradient_);
  shard_sum_.start(shard_has_gradient_ ? rt::Tensor() : gradient_shard_.tensor());
  if (shards_.size() == 1) finish_shard_sum();
}

void Bucket::finish_shard_sum() {
  if (!shard_sum_.finish()) return;
  if (gradient_shard_) {
    fetching_.wait();
    if (std::exchange(shard_has_gradient_, true))
      rt::add_(gradient_shard_.tensor(), shard_sum_.result());
    gradients_.release();
    whole_is_open_ = false;
  }
  if (is_last_micro_batch_) replica_sum_.start();
  if (!is_last_micro_batch_) start_offload();
  if (replicas_.size() == 1) finish_replica_sum();
}

void Bucket::finish_replica_sum() {
  if (replica_sum_.finish()) start_offload();
}

void Bucket::start_offload() {
  if (!offloaded_gradient_) return;
  offloading_ = rt::start_copy(offloaded_gradient_, gradient_shard_.tensor());
  is_offloading_ = true;
}

void Bucket::finish_offload() {
  if (!std::exchange(is_offloading_, false)) return;
  offloading_.wait();
  gradient_shard_.release();
}

void Bucket::finish_reduce() {
  finish_shard_sum();
  finish_replica_sum();
  finish_offload();
}

void Bucket::release_gradients() {
  gradients_.release();
  gradient_shard_.release();
}

}  // namespace sharding
