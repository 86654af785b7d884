#include "engine/gradient_sums.h"

#include <ATen/ops/cat.h>

#include <ranges>

#include "device/span.h"

namespace runtime {
namespace {

// A gradient of this many elements is worth an all-reduce of its own, during the backward pass.
constexpr int64_t kEarlyElements = 1 << 16;
// The others are reduced together, in buckets of up to this many elements.
constexpr int64_t kBucketElements = 1 << 22;
// This bounds the memory of buckets that are copied, to join them or to change their dtype.
constexpr size_t kMaxCopiesInFlight = 8;

}  // namespace

GradientSums::GradientSums(Communicator& communicator, const std::vector<Parameter*>& parameters)
    : device_(communicator.device()) {
  const Mesh& mesh = communicator.mesh();
  // Every rank visits its keys in the same order, which prevents a deadlock.
  std::map<std::tuple<Axes, std::set<int32_t>, bool>, std::vector<const Parameter*>> unsummed;
  for (const Parameter* parameter : parameters) {
    const Axes axes = ~(parameter->split_axes | parameter->summed_axes);
    unsummed[{axes, parameter->stages, parameter->is_offloaded()}].push_back(parameter);
  }

  std::vector<Bucket> late;
  for (const auto& [key, members] : unsummed) {
    const auto& [axes, stages, is_offloaded] = key;
    std::vector<int> ranks = mesh.ranks_along(axes);
    std::erase_if(
        ranks, [&](int rank) { return !stages.contains(mesh.index_of(rank, RT_AXIS_PIPELINE)); });
    if (ranks.size() == 1) continue;
    int64_t room = -1;
    for (const Parameter* parameter : members) {
      const at::Tensor& gradient = parameter->master_gradient;
      // A strategy completes the gradients that it stores only after the backward pass, and stages
      // reach a shared parameter at different times. The declared size is the same on all ranks.
      if (parameter->owns_gradient() && stages.size() == 1 && parameter->first_unit >= 0 &&
          element_count(shape_of(parameter->declaration)) >= kEarlyElements) {
        // A channel of its own keeps it apart from the collectives inside a unit.
        buckets_.push_back({&communicator.of(ranks, "gradient sums"), {gradient}, parameter});
        continue;
      }
      if (gradient.numel() > room) {
        late.push_back({&communicator.of(ranks)});
        room = kBucketElements;
      }
      late.back().gradients.push_back(gradient);
      room -= gradient.numel();
    }
  }
  std::ranges::sort(buckets_, std::greater(), [](const Bucket& bucket) {
    return std::pair(bucket.awaited->first_unit, bucket.awaited->index);
  });
  std::ranges::move(late, std::back_inserter(buckets_));
}

void GradientSums::on_ready(const Parameter& parameter) {
  if (started_ == buckets_.size() || buckets_[started_].awaited == nullptr) return;
  ready_.insert(&parameter);
  while (started_ < buckets_.size() && ready_.contains(buckets_[started_].awaited)) start_next();
}

void GradientSums::start_next() {
  const Bucket& bucket = buckets_[started_++];
  const Tensors& gradients = bucket.gradients;
  const at::Tensor joined =
      to_device(gradients.size() == 1 ? gradients[0] : at::cat(gradients)).to(device_.reduce_type);
  in_flight_.push_back({&bucket, joined, bucket.group->all_reduce(joined)});
  while (!joined.is_same(gradients[0]) && in_flight_.size() > kMaxCopiesInFlight) finish_oldest();
}

void GradientSums::finish_oldest() {
  auto& [bucket, joined, work] = in_flight_.front();
  work.wait();
  std::optional<Span> waiting;  // The results are copied back to the CPU.
  if (bucket->gradients.front().device() != device_.place)
    waiting.emplace("planned wait for", "offloaded gradients");
  int64_t start = 0;
  for (const at::Tensor& gradient : bucket->gradients) {
    if (!gradient.is_same(joined)) gradient.copy_(joined.narrow(0, start, gradient.numel()));
    start += gradient.numel();
  }
  in_flight_.pop_front();
}

void GradientSums::finish() {
  while (started_ < buckets_.size()) start_next();
  while (!in_flight_.empty()) finish_oldest();
  started_ = 0;
  ready_.clear();
}

}  // namespace runtime
