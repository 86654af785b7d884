#include <ATen/ops/layer_norm.h>

#include "kernels/cuda/norm.h"
#include "layers/cuda_kernels.h"

namespace runtime {
namespace {

// Fixed, so that the parameters' gradients do not depend on the number of threads.
constexpr int64_t kRowsPerPartialSum = 64;

at::Tensor norm_twin(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                     NormOptions options) {
  const at::Tensor exact = x.to(at::kFloat);
  if (options.centred) {
    // In 16 bits, the CPU's kernel would also sum the parameters' gradients in that type.
    const auto widened = [](const at::Tensor& t) { return t.defined() ? t.to(at::kFloat) : t; };
    return at::layer_norm(exact, {x.size(-1)}, widened(weight), widened(bias), options.eps)
        .to(x.dtype());
  }
  at::Tensor y = exact.mul(exact.square().mean(-1, true).add(options.eps).rsqrt()).to(x.dtype());
  if (weight.defined()) y = y.mul(weight);
  return bias.defined() ? y.add(bias) : y;
}

// The tensors are dense.
ForwardResult norm_forward(const at::Tensor& x, const at::Tensor& residual,
                           const at::Tensor& weight, const at::Tensor& bias, NormOptions options) {
  const int64_t width = x.size(-1), rows = x.numel() / width;
  const auto eps = static_cast<float>(options.eps);
  const at::Tensor output = empty_as(x), sum = empty_as(residual);
  const at::Tensor statistics = at::empty({rows, 2}, x.options().dtype(at::kFloat));
  if (device().uses_cuda_kernels()) {
    launch_on(cuda::NormForward{rows, width, options.centred, eps, address(x), address(residual),
                                mixed(weight), mixed(bias), address(sum), address(output),
                                floats(statistics)},
              width, {x, residual, weight, bias});
  } else {
    in_parallel(rows, width, [&](int64_t begin, int64_t end) {
      const int64_t at = begin * width;
      kernels::norm_forward({end - begin, width, options.centred, floats(weight)}, eps,
                            floats(x, at), floats(residual, at), floats(bias), floats(sum, at),
                            floats(output, at), floats(statistics, 2 * begin));
    });
  }
  return sum.defined() ? ForwardResult{{output, sum}, {sum, weight, statistics}}
                       : ForwardResult{{output}, {x, weight, statistics}};
}

Tensors norm_backward(bool centred, const Tensors& saved, const Tensors& gradients) {
  const at::Tensor &sum = saved[0], &weight = saved[1], &statistics = saved[2];
  const at::Tensor upstream = dense(gradients[0]);
  const at::Tensor bypass = gradients.size() > 1 ? dense(gradients[1]) : at::Tensor();
  const int64_t width = sum.size(-1), rows = statistics.size(0);
  const int64_t parts = (rows + kRowsPerPartialSum - 1) / kRowsPerPartialSum;
  const at::Tensor result = empty_as(sum);
  const at::Tensor partial = at::empty({parts, 2, width}, statistics.options());
  if (device().uses_cuda_kernels()) {
    launch_on(
        cuda::NormBackward{rows, width, centred, address(sum), address(upstream), address(bypass),
                           mixed(weight), floats(statistics), address(result)},
        width, {sum, upstream, bypass, weight});
    launch_on(cuda::NormParameters{rows, width, kRowsPerPartialSum, address(sum), address(upstream),
                                   floats(statistics), floats(partial)},
              width, {sum, upstream});
  } else {
    partial.zero_();
    in_parallel(parts, kRowsPerPartialSum * width, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) {
        const int64_t row = part * kRowsPerPartialSum, at = row * width;
        kernels::norm_backward(
            {std::min(kRowsPerPartialSum, rows - row), width, centred, floats(weight)},
            floats(sum, at), floats(statistics, 2 * row), floats(upstream, at), floats(bypass, at),
            floats(result, at), floats(partial, part * 2 * width));
      }
    });
  }
  const at::Tensor parameters = partial.sum(0);
  return {result, result, parameters[0], parameters[1]};
}

bool has_kernel(const at::Tensor& input, const at::Tensor& residual, const at::Tensor& weight,
                const at::Tensor& bias) {
  const auto fits = [](const at::Tensor& t) { return !t.defined() || fusable_in_cuda({t}); };
  return fusable({input, residual, weight, bias}) ||
         (fusable_in_cuda({input, residual}) && fits(weight) && fits(bias));
}

}  // namespace

Tensors norm(const at::Tensor& input, const at::Tensor& residual, const at::Tensor& weight,
             const at::Tensor& bias, NormOptions options) {
  const int64_t width = input.size(-1);
  expect_shape(residual, input.sizes(), "norm: the residual");
  expect_shape(weight, {width}, "norm: the weight");
  expect_shape(bias, {width}, "norm: the bias");
  if (!has_kernel(input, residual, weight, bias) || width == 0) {
    const at::Tensor sum = residual.defined() ? input.add(residual) : input;
    return {norm_twin(sum, weight, bias, options), sum};
  }

  const auto forward = [&] {
    return norm_forward(dense(input), dense(residual), dense(weight), dense(bias), options);
  };
  const Tensors outputs = differentiable({input, residual, weight, bias}, forward,
                                         std::bind_front(norm_backward, options.centred));
  return {outputs[0], residual.defined() ? outputs[1] : input};
}

}  // namespace runtime
