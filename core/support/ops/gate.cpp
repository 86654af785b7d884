#include <ATen/ops/addcmul.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/zeros.h>

#include "ops/fusing.h"

namespace runtime {

at::Tensor spread(const at::Tensor& per_sample, const RowRanges& row_ranges) {
  std::vector<int64_t> samples;
  for (const RowRange& range : row_ranges) samples.insert(samples.end(), range.count, range.sample);
  return per_sample.index_select(0, to_device(host_tensor(samples)));
}

at::Tensor add_gated(const at::Tensor& input, const at::Tensor& gates, const at::Tensor& branch,
                     const RowRanges& row_ranges) {
  expect_shape(branch, input.sizes(), "add_gated: the branch");
  if (!device().fused_kernels || gates.dtype() != input.dtype() || branch.dtype() != input.dtype())
    return input.addcmul(spread(gates, row_ranges), branch);

  const auto forward = [&] {
    const at::Tensor output = empty_as(input);
    for (const RowRange& range : row_ranges) {
      at::Tensor rows = range.of(output);
      at::addcmul_out(rows, range.of(input), gates[range.sample], range.of(branch));
    }
    // If the gates are frozen, the branch need not be saved.
    return ForwardResult{{output}, {gates, gates.requires_grad() ? branch : at::Tensor()}};
  };
  const auto backward = [row_ranges](const Tensors& saved, const Tensors& gradients) {
    const at::Tensor &upstream = gradients[0], branch_gradient = empty_as(upstream);
    const at::Tensor gate_gradients =
        saved[1].defined() ? at::zeros(saved[0].sizes(), device().options(at::kFloat))
                           : at::Tensor();
    for (const RowRange& range : row_ranges) {
      at::Tensor rows = range.of(branch_gradient);
      if (gate_gradients.defined()) {
        at::mul_out(rows, range.of(upstream), range.of(saved[1]));
        gate_gradients[range.sample].add_(rows.sum(0, /*keepdim=*/false, at::kFloat));
      }
      at::mul_out(rows, range.of(upstream), saved[0][range.sample]);
    }
    return Tensors{upstream, gate_gradients, branch_gradient};
  };
  return differentiable({input, gates, branch}, forward, backward)[0];
}

}  // namespace runtime
