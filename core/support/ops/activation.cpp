#include <ATen/ops/gelu.h>
#include <ATen/ops/silu.h>

#include "kernels/cuda/activation.h"
#include "ops/cuda_kernels.h"

namespace runtime {
namespace {

at::Tensor reference_activation(int32_t kind, const at::Tensor& x) {
  if (kind == RT_SILU) return at::silu(x);
  if (kind == RT_QUICK_GELU) return x.mul(x.mul(1.702).sigmoid());
  return at::gelu(x, kind == RT_GELU_TANH ? "tanh" : "none");
}

at::Tensor activation_forward(int32_t kind, const at::Tensor& x, const at::Tensor& factor) {
  at::Tensor output = empty_as(x);
  if (device().uses_cuda_kernels()) {
    launch_on(
        cuda::Activate{kind, x.numel(), address(x), address(factor), nullptr, address(output)},
        x.numel(), {x, factor});
    return output;
  }
  in_parallel(x.numel(), 1, [&](int64_t begin, int64_t end) {
    kernels::activation_forward(kind, end - begin, floats(x, begin), floats(factor, begin),
                                floats(output, begin));
  });
  return output;
}

Tensors activation_backward(int32_t kind, const Tensors& saved, const Tensors& gradients) {
  const at::Tensor upstream = dense(gradients[0]);
  Tensors results{empty_as(saved[0]), empty_as(saved[1])};
  if (device().uses_cuda_kernels()) {
    launch_on(cuda::Activate{kind, upstream.numel(), address(saved[0]), address(saved[1]),
                             address(upstream), address(results[0]), address(results[1])},
              upstream.numel(), {saved[0], saved[1], upstream});
    return results;
  }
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
  const auto forward = [&] {
    const at::Tensor x = dense(input), factor = dense(multiplier);
    return ForwardResult{{activation_forward(kind, x, factor)}, {x, factor}};
  };
  return differentiable({input, multiplier}, forward,
                        std::bind_front(activation_backward, kind))[0];
}

}  // namespace runtime
