#include <ATen/ceil_div.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/silu.h>

#include "kernels/cuda/activation.h"
#include "ops/cuda_kernels.h"
#include "ops/linear_notes.h"

namespace runtime {
namespace {

at::Tensor reference_activation(int32_t kind, const at::Tensor& x) {
  if (kind == RT_SILU) return at::silu(x);
  if (kind == RT_QUICK_GELU) return x.mul(x.mul(1.702).sigmoid());
  return at::gelu(x, kind == RT_GELU_TANH ? "tanh" : "none");
}

// Returns the kernel for x and a factor with equal strides, without its results.
cuda::Activate kernel_on(int32_t kind, const at::Tensor& x, const at::Tensor& factor) {
  const int64_t rows = x.dim() == 2 ? x.size(0) : 1, width = x.dim() == 2 ? x.size(1) : x.numel();
  return {kind,  rows,       width,          1, x.is_contiguous() ? width : x.stride(0),
          width, address(x), address(factor)};
}

at::Tensor activation_forward(int32_t kind, const at::Tensor& x, const at::Tensor& factor) {
  at::Tensor output = empty_as(x);
  if (device().uses_cuda_kernels()) {
    cuda::Activate kernel = kernel_on(kind, x, factor);
    kernel.result = address(output);
    launch_on(kernel, kernel.width, {x, factor});
    return output;
  }
  in_parallel(x.numel(), 1, [&](int64_t begin, int64_t end) {
    kernels::activation_forward(kind, end - begin, floats(x, begin), floats(factor, begin),
                                floats(output, begin));
  });
  return output;
}

// The gradients of joined inputs are joined too, so that their linear layer needs one matmul.
Tensors backward_in_cuda(int32_t kind, OutputNote note, const Tensors& saved,
                         const at::Tensor& upstream) {
  cuda::Activate kernel = kernel_on(kind, saved[0], saved[1]);
  const auto [rows, width] = std::pair(kernel.rows, kernel.width);
  const Tensors results =
      note.is_joined
          ? split_columns(at::empty({rows, 2 * width}, upstream.options()), {width, width})
          : Tensors{empty_as(saved[0]), empty_as(saved[1])};
  kernel.result_stride = note.is_joined ? 2 * width : width;
  kernel.gradient = address(upstream);
  kernel.result = address(results[0]);
  kernel.multiplier_gradient = address(results[1]);
  if (note.has_bias) {
    kernel.rows_per_part = rows_per_partial_sum(upstream);
    const at::Tensor partial = at::empty({at::ceil_div(rows, kernel.rows_per_part), width},
                                         upstream.options().dtype(at::kFloat));
    kernel.sums = floats(partial);
    set_column_sums(results[0], partial);
  }
  launch_on(kernel, width, {saved[0], saved[1], upstream});
  return results;
}

Tensors activation_backward(int32_t kind, OutputNote note, const Tensors& saved,
                            const Tensors& gradients) {
  const at::Tensor upstream = dense(gradients[0]);
  if (device().uses_cuda_kernels()) return backward_in_cuda(kind, note, saved, upstream);
  Tensors results{empty_as(saved[0]), empty_as(saved[1])};
  in_parallel(upstream.numel(), 1, [&](int64_t begin, int64_t end) {
    kernels::activation_backward(kind, end - begin, floats(saved[0], begin),
                                 floats(saved[1], begin), floats(upstream, begin),
                                 floats(results[0], begin), floats(results[1], begin));
  });
  return results;
}

}  // namespace

at::Tensor activation(int32_t kind, const at::Tensor& input, const at::Tensor& multiplier) {
  if (kind < RT_GELU || kind > RT_QUICK_GELU) fail("activation: unknown kind {}", kind);
  expect_shape(multiplier, input.sizes(), "activation: the multiplier");
  if (!fusable({input, multiplier}) && !fusable_in_cuda({input, multiplier})) {
    const at::Tensor activated = reference_activation(kind, input);
    return multiplier.defined() ? activated.mul(multiplier) : activated;
  }
  OutputNote note = note_of(input);
  note.is_joined = note.is_joined && joined_in_place({input, multiplier}, 1).defined();
  const auto forward = [&] {
    const at::Tensor x = note.is_joined ? input : dense(input);
    const at::Tensor factor = note.is_joined ? multiplier : dense(multiplier);
    return ForwardResult{{activation_forward(kind, x, factor)}, {x, factor}};
  };
  return differentiable({input, multiplier}, forward,
                        std::bind_front(activation_backward, kind, note))[0];
}

}  // namespace runtime
