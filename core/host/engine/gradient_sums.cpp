#include "engine/gradient_sums.h"

#include <ATen/ops/cat.h>

#include "device/span.h"

namespace runtime {
namespace {

// Small gradients are reduced together, in buckets of up to this many elements.
constexpr int64_t kBucketElements = 1 << 22;

}  // namespace

void GradientSums::all_reduce_bucket(Group& group, const Tensors& gradients) const {
  const at::Tensor joined =
      to_device(gradients.size() == 1 ? gradients[0] : at::cat(gradients)).to(device_.reduce_type);
  group.all_reduce(joined).wait();
  int64_t start = 0;
  for (const at::Tensor& gradient : gradients) {
    if (!gradient.is_same(joined)) gradient.copy_(joined.narrow(0, start, gradient.numel()));
    start += gradient.numel();
  }
}

GradientSums::GradientSums(Communicator& communicator, const std::vector<Parameter*>& parameters)
    : device_(communicator.device()) {
  const Mesh& mesh = communicator.mesh();
  // Every rank visits its keys in the same order, which prevents a deadlock.
  std::map<std::tuple<uint32_t, std::set<int32_t>, bool>, Tensors> unsummed;
  for (const Parameter* parameter : parameters) {
    const uint32_t axes = kAllAxes & ~(parameter->split_axes | parameter->summed_axes);
    unsummed[{axes, parameter->stages, parameter->is_offloaded()}].push_back(
        parameter->master_gradient);
  }

  for (auto& [key, gradients] : unsummed) {
    const auto& [axes, stages, is_offloaded] = key;
    std::vector<int> ranks = mesh.ranks_along(axes);
    std::erase_if(
        ranks, [&](int rank) { return !stages.contains(mesh.index_of(rank, RT_AXIS_PIPELINE)); });
    if (ranks.size() > 1) groups_.emplace_back(&communicator.of(ranks), std::move(gradients));
  }
}

void GradientSums::all_reduce() const {
  for (const auto& [group, gradients] : groups_) {
    std::optional<Span> waiting;  // The results are copied back to the CPU.
    if (gradients.front().device() != device_.place)
      waiting.emplace("planned wait for", "offloaded gradients");
    Tensors joined;
    int64_t elements = 0;
    for (const at::Tensor& gradient : gradients) {
      if (elements > 0 && elements + gradient.numel() > kBucketElements) {
        all_reduce_bucket(*group, std::exchange(joined, {}));
        elements = 0;
      }
      joined.push_back(gradient);
      elements += gradient.numel();
    }
    all_reduce_bucket(*group, joined);
  }
}

}  // namespace runtime
