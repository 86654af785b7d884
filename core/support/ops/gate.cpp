#include <ATen/ops/addcmul.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/zeros.h>

#include "ops/fusing.h"

namespace runtime {

at::Tensor spread(const at::Tensor& per_sample, const Stretches& stretches) {
  std::vector<int64_t> samples;
  for (const Stretch& stretch : stretches)
    samples.insert(samples.end(), stretch.count, stretch.sample);
  return per_sample.index_select(0, to_device(host_tensor(samples)));
}

at::Tensor add_gated(const at::Tensor& input, const at::Tensor& gates, const at::Tensor& branch,
                     const Stretches& stretches) {
  expect_shape(branch, input.sizes(), "add_gated: the branch");
  if (!device().fused_kernels || gates.dtype() != input.dtype() || branch.dtype() != input.dtype())
    return input.addcmul(spread(gates, stretches), branch);

  const auto forward = [&] {
    const at::Tensor output = empty_as(input);
    for (const Stretch& stretch : stretches) {
      at::Tensor rows = stretch.of(output);
      at::addcmul_out(rows, stretch.of(input), gates[stretch.sample], stretch.of(branch));
    }
    // Under frozen gates, the branch need not be kept.
    return ForwardResult{{output}, {gates, gates.requires_grad() ? branch : at::Tensor()}};
  };
  const auto backward = [stretches](const Tensors& saved, const Tensors& gradients) {
    const at::Tensor &upstream = gradients[0], of_branch = empty_as(upstream);
    const at::Tensor of_gates = saved[1].defined()
                                    ? at::zeros(saved[0].sizes(), device().options(at::kFloat))
                                    : at::Tensor();
    for (const Stretch& stretch : stretches) {
      at::Tensor rows = stretch.of(of_branch);
      if (of_gates.defined()) {
        at::mul_out(rows, stretch.of(upstream), stretch.of(saved[1]));
        of_gates[stretch.sample].add_(rows.sum(0, /*keepdim=*/false, at::kFloat));
      }
      at::mul_out(rows, stretch.of(upstream), saved[0][stretch.sample]);
    }
    return Tensors{upstream, of_gates, of_branch};
  };
  return differentiable({input, gates, branch}, forward, backward)[0];
}

}  // namespace runtime
