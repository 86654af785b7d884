#include <ATen/ops/addcmul.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/zeros.h>

#include "kernels/cuda/gate.h"
#include "ops/cuda_kernels.h"

namespace runtime {
namespace {

at::Tensor gate_forward(const at::Tensor& input, const at::Tensor& gates, const at::Tensor& branch,
                        const SampleRows& rows) {
  at::Tensor output = empty_as(input);
  if (fusable_in_cuda({input})) {
    launch_on(cuda::AddGated{rows.table(gates.size(0)), input.size(1), 1, false, address(input),
                             address(gates), address(branch), address(output)},
              input.size(1), {input, gates, branch});
    return output;
  }
  for (const RowRange& range : rows.ranges()) {
    at::Tensor part = range.of(output);
    at::addcmul_out(part, range.of(input), gates[range.sample], range.of(branch));
  }
  return output;
}

// Returns the gradients of the gates and the branch. Without `branch`, the gates get none.
Tensors gate_backward(const at::Tensor& upstream, const at::Tensor& gates, const at::Tensor& branch,
                      const SampleRows& rows) {
  const at::Tensor of_branch = empty_as(upstream);
  const int64_t samples = gates.size(0), width = gates.size(1);
  const at::TensorOptions fp32 = upstream.options().dtype(at::kFloat);
  if (fusable_in_cuda({upstream})) {
    const cuda::SampleTable table = rows.table(samples);
    const int64_t rows_per_part = branch.defined() ? rows_per_partial_sum(upstream) : 1;
    const at::Tensor partial =
        branch.defined() ? at::empty({samples, table.parts_per_sample(rows_per_part), width}, fp32)
                         : at::Tensor();
    launch_on(cuda::AddGated{table, width, rows_per_part, true, address(upstream), address(gates),
                             address(branch), address(of_branch), floats(partial)},
              width, {upstream, gates, branch});
    return {branch.defined() ? partial.sum(1) : partial, of_branch};
  }
  const at::Tensor of_gates = branch.defined() ? at::zeros({samples, width}, fp32) : at::Tensor();
  for (const RowRange& range : rows.ranges()) {
    at::Tensor part = range.of(of_branch);
    if (branch.defined()) {
      at::mul_out(part, range.of(upstream), range.of(branch));
      of_gates[range.sample].add_(part.sum(0, /*keepdim=*/false, at::kFloat));
    }
    at::mul_out(part, range.of(upstream), gates[range.sample]);
  }
  return {of_gates, of_branch};
}

}  // namespace

at::Tensor add_gated(const at::Tensor& input, const at::Tensor& gates, const at::Tensor& branch,
                     const SampleRows& rows) {
  expect_shape(branch, input.sizes(), "add_gated: the branch");
  if (!device().fused_kernels || gates.dtype() != input.dtype() || branch.dtype() != input.dtype())
    return input.addcmul(rows.spread(gates), branch);

  const auto forward = [&] {
    const at::Tensor factors = dense(gates), added = dense(branch);
    // If the gates are frozen, the branch need not be saved.
    return ForwardResult{{gate_forward(dense(input), factors, added, rows)},
                         {factors, gates.requires_grad() ? added : at::Tensor()}};
  };
  const auto backward = [rows](const Tensors& saved, const Tensors& gradients) {
    const Tensors results = gate_backward(dense(gradients[0]), saved[0], saved[1], rows);
    return Tensors{gradients[0], results[0], results[1]};
  };
  return differentiable({input, gates, branch}, forward, backward)[0];
}

}  // namespace runtime
