#include "train/update.h"

#include <ATen/ops/scalar_tensor.h>

#include "layers/fusing.h"

namespace runtime {
namespace {

void update_twin(const kernels::Update& u, const at::Tensor& clip_factor, const UpdateTensors& t) {
  const at::Tensor weight = t.weight.to(at::kFloat);
  const at::Tensor gradient =
      t.gradient.to(at::kFloat).mul(clip_factor).add_(weight, u.coupled_decay);
  at::Tensor direction = gradient;
  // In fp32, and rounded once, should the state be bf16.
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
}

}  // namespace

void apply_update(kernels::Update update, const at::Tensor& clip_factor,
                  const UpdateTensors& tensors) {
  const auto& [weight, gradient, first, second, working] = tensors;
  if (!fusable({weight, gradient, first, second})) {
    update_twin(update, clip_factor, tensors);
    return;
  }
  update.gradient_scale = *floats(clip_factor);
  const bool fused_copy = working.defined() && working.scalar_type() == at::kBFloat16;
  auto* copy = fused_copy ? static_cast<uint16_t*>(working.data_ptr()) : nullptr;
  in_parallel(weight.numel(), 1, [&](int64_t begin, int64_t end) {
    kernels::update(update, end - begin, floats(tensors.gradient, begin),
                    floats(tensors.weight, begin), floats(tensors.first_moment, begin),
                    floats(tensors.second_moment, begin), fused_copy ? copy + begin : nullptr);
  });
  if (working.defined() && !fused_copy) working.copy_(weight);
}

at::Tensor sum_of_squares(const at::Tensor& flat) {
  if (!fusable({flat})) return flat.to(at::kFloat).square().sum(at::kDouble);
  const double sum = at::parallel_reduce(
      0, flat.numel(), 1 << 16, 0.0,
      [&](int64_t begin, int64_t end, double /*zero*/) {
        return kernels::sum_of_squares(floats(flat, begin), end - begin);
      },
      std::plus<>());
  return at::scalar_tensor(sum, at::kDouble);
}

}  // namespace runtime
