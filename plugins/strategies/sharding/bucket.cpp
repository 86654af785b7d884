#include "sharding/bucket.h"

#include <algorithm>

namespace sharding {
namespace {

// In elements. Parameters and shards start on boundaries that vector loads and tensor cores like.
constexpr int64_t kAlignment = 64;

int64_t aligned(int64_t count) {
  return (count + kAlignment - 1) / kAlignment * kAlignment;
}

rt::Tensor unallocated(int64_t count, rt_dtype dtype) {
  rt::Tensor buffer = rt::Tensor::empty({count}, dtype);
  rt::set_allocated(buffer, false);
  return buffer;
}

}  // namespace

Bucket::Bucket(const rt::Layout& layout, const std::vector<int32_t>& parameters,
               uint32_t shard_axes)
    : group_(layout.group(shard_axes)) {
  std::vector<rt::Shape> shapes;
  std::vector<int64_t> starts{0};
  for (const int32_t index : parameters) {
    const rt_local_parameter local = layout.parameter(index);
    shapes.emplace_back(local.shape, local.shape + local.rank);
    starts.push_back(starts.back() + aligned(rt::element_count(shapes.back())));
  }
  const int64_t shard = aligned((starts.back() + group_.size() - 1) / group_.size());
  const rt_local_parameter kind = layout.parameter(parameters.front());
  reduce_dtype_ = kind.reduce_dtype;
  values_ = unallocated(shard * group_.size(), kind.compute_dtype);
  master_ = rt::zeros({shard}, kind.master_dtype);
  if (kind.compute_dtype != kind.master_dtype) working_ = rt::zeros({shard}, kind.compute_dtype);
  if (kind.trainable != 0) {
    gradients_ = unallocated(shard * group_.size(), kind.gradient_dtype);
    master_gradient_ = rt::zeros({shard}, kind.gradient_dtype);
  }

  const int64_t first = shard * group_.rank();
  for (size_t i = 0; i < parameters.size(); ++i) {
    const int64_t begin = std::clamp(starts[i], first, first + shard);
    const int64_t end = std::clamp(starts[i] + rt::element_count(shapes[i]), first, first + shard);
    const auto whole = [&](const rt::Tensor& buffer) {
      return buffer ? rt::alias(buffer, starts[i], shapes[i]) : rt::Tensor();
    };
    const auto own = [&](const rt::Tensor& buffer) {
      return buffer ? rt::alias(buffer, begin - first, {end - begin}) : rt::Tensor();
    };
    layout.place(parameters[i], {.value = whole(values_),
                                 .gradient = whole(gradients_),
                                 .offset = begin < end ? begin - starts[i] : 0,
                                 .master = own(master_),
                                 .master_gradient = own(master_gradient_),
                                 .working = own(working_),
                                 .split_axes = shard_axes,
                                 .summed_axes = shard_axes});
  }
}

void Bucket::start_gather() {
  if (std::exchange(gathered_, true)) return;
  rt::set_allocated(values_, true);
  gathering_ = group_.all_gather(values_, working_ ? working_ : master_);
}

void Bucket::finish_gather() {
  start_gather();
  gathering_.wait();
}

void Bucket::release_values() {
  if (!std::exchange(gathered_, false)) return;
  gathering_.wait();
  rt::set_allocated(values_, false);
}

void Bucket::open_gradients() {
  finish_reduce();
  if (std::exchange(gradients_open_, true)) return;
  rt::set_allocated(gradients_, true);
  rt::zero_(gradients_);
}

void Bucket::start_reduce() {
  // The step's first sum can land in the shard itself.
  const bool direct = !has_gradient_ && reduce_dtype_ == master_gradient_.dtype();
  received_ = direct ? master_gradient_ : rt::Tensor::empty(master_.shape(), reduce_dtype_);
  reducing_ = group_.reduce_scatter(received_, rt::to(gradients_, reduce_dtype_));
}

void Bucket::finish_reduce() {
  if (!received_) return;
  reducing_.wait();
  if (has_gradient_) {
    rt::add_(master_gradient_, received_);
  } else if (received_.get() != master_gradient_.get()) {
    rt::copy_(master_gradient_, received_);
  }
  received_ = {};
  has_gradient_ = true;
  gradients_open_ = false;
  rt::set_allocated(gradients_, false);
}

}  // namespace sharding
