#include "ops/fused_update.h"

#include <ATen/ops/from_blob.h>

#include "device/span.h"
#include "kernels/cuda/update.h"
#include "ops/cuda_kernels.h"

namespace runtime {
namespace {

void reference_update(const TensorUpdate& t, float gradient_factor) {
  const kernels::Update& u = t.numbers;
  const at::Tensor weight = t.weight.to(at::kFloat);
  const at::Tensor gradient =
      t.gradient.to(at::kFloat).mul(gradient_factor).add_(weight, u.coupled_decay);
  at::Tensor direction = gradient;
  // The arithmetic is in fp32, so bf16 state is rounded only once.
  if (t.first_moment.defined()) {
    direction = t.first_moment.to(at::kFloat).mul_(u.first_decay).add_(gradient, u.first_gain);
    t.first_moment.copy_(direction);
  }
  if (u.adam) {
    const at::Tensor second = t.second_moment.to(at::kFloat)
                                  .mul_(u.second_decay)
                                  .addcmul_(gradient, gradient, u.second_gain);
    t.second_moment.copy_(second);
    direction = direction.div(second.sqrt().mul_(u.second_correction).add_(u.eps));
  }
  t.weight.copy_(weight.mul_(u.weight_scale).sub_(direction, u.step_size));
  if (t.working.defined()) t.working.copy_(t.weight);
  if (t.ema.defined()) t.ema.lerp_(t.weight.to(at::kFloat), u.ema_gain);
}

void update_fused(const TensorUpdate& t, float gradient_factor) {
  kernels::Update numbers = t.numbers;
  numbers.gradient_scale = gradient_factor;
  const bool fused_copy = t.working.defined() && t.working.scalar_type() == at::kBFloat16;
  auto* copy = fused_copy ? static_cast<uint16_t*>(t.working.data_ptr()) : nullptr;
  in_parallel(t.weight.numel(), 1, [&](int64_t begin, int64_t end) {
    kernels::update(numbers, end - begin, floats(t.gradient, begin), floats(t.weight, begin),
                    floats(t.first_moment, begin), floats(t.second_moment, begin),
                    floats(t.ema, begin), fused_copy ? copy + begin : nullptr);
  });
  if (t.working.defined() && !fused_copy) t.working.copy_(t.weight);
}

double sum_of_squares_fused(const at::Tensor& flat) {
  return at::parallel_reduce(
      0, flat.numel(), 1 << 16, 0.0,
      [&](int64_t begin, int64_t end, double /*zero*/) {
        return kernels::sum_of_squares(floats(flat, begin), end - begin);
      },
      std::plus<>());
}

// A cuda::FlatTable, and the memory that it points into.
struct DeviceTable {
  explicit DeviceTable(const std::vector<TensorUpdate>& updates) {
    std::vector<cuda::FlatTensor> flats;
    for (const auto& [numbers, weight, gradient, first, second, working, ema] : updates) {
      const int64_t count = gradient.numel();
      flats.push_back({count, table.chunks,
                       allow_wide_access(count, {weight, gradient, first, second, working, ema}),
                       gradient.scalar_type() == at::kBFloat16, address(gradient), address(weight),
                       address(first), address(second), address(ema), typed_array(working),
                       numbers});
      table.chunks += (count + cuda::kChunk - 1) / cuda::kChunk;
    }
    const auto bytes = static_cast<int64_t>(flats.size() * sizeof(cuda::FlatTensor));
    memory = to_device(at::from_blob(flats.data(), {bytes}, at::kByte).clone());
    table.flats = static_cast<const cuda::FlatTensor*>(address(memory));
    table.size = std::ssize(flats);
  }

  at::Tensor memory;
  cuda::FlatTable table{};
};

// Offloaded state takes the CPU's kernels.
bool takes_cuda_kernel(const at::Tensor& flat) {
  return device().uses_cuda_kernels() && flat.device() == device().place;
}

at::Tensor sums_of_squares_in_one_launch(const Tensors& flats) {
  at::Tensor sums = at::empty({std::ssize(flats)}, device().options(at::kDouble));
  std::vector<TensorUpdate> gradients;
  for (const at::Tensor& flat : flats) gradients.push_back({.gradient = flat});
  const DeviceTable uploaded(gradients);
  const at::Tensor by_chunk = at::empty({uploaded.table.chunks}, sums.options());
  cuda::launch(cuda::SquaresByChunk{uploaded.table, by_chunk.data_ptr<double>()}, {sums.is_cuda()});
  cuda::launch(
      cuda::SquaresByTensor{uploaded.table, by_chunk.data_ptr<double>(), sums.data_ptr<double>()},
      {sums.is_cuda()});
  return sums;
}

}  // namespace

void apply_updates(const std::vector<TensorUpdate>& updates, const at::Tensor& gradient_factor) {
  if (device().is_dry()) return;
  std::vector<TensorUpdate> on_gpu, on_cpu;
  for (const TensorUpdate& update : updates)
    (takes_cuda_kernel(update.weight) ? on_gpu : on_cpu).push_back(update);
  if (!on_gpu.empty()) {
    cuda::launch(cuda::UpdateAll{DeviceTable(on_gpu).table, floats(gradient_factor)},
                 {gradient_factor.is_cuda()});
  }
  if (on_cpu.empty()) return;
  const float factor = [&] {
    const Span waiting("planned wait for", "the gradient norm");
    return gradient_factor.item<float>();
  }();
  if (std::isnan(factor)) return;
  for (const TensorUpdate& update : on_cpu) {
    fusable({update.weight, update.gradient}) ? update_fused(update, factor)
                                              : reference_update(update, factor);
  }
}

at::Tensor sums_of_squares(const Tensors& flats) {
  if (device().is_dry()) return at::empty({std::ssize(flats)}, device().options(at::kDouble));
  if (!flats.empty() && std::ranges::all_of(flats, takes_cuda_kernel))
    return sums_of_squares_in_one_launch(flats);
  std::vector<double> fused_sums;
  for (const at::Tensor& flat : flats)
    fused_sums.push_back(fusable({flat}) ? sum_of_squares_fused(flat) : 0);
  at::Tensor sums = to_device(host_tensor(fused_sums));
  for (int64_t i = 0; i < sums.numel(); ++i) {
    if (!fusable({flats[i]})) sums[i].copy_(flats[i].to(at::kFloat).square().sum(at::kDouble));
  }
  return sums;
}

}  // namespace runtime
