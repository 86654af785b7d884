#include <ATen/ops/layer_norm.h>
#include <ATen/ops/zeros.h>

#include "layers/fusing.h"

namespace runtime {
namespace {

// Fixed, so that the parameters' gradients do not depend on the number of threads.
constexpr int64_t kRowsPerPartialSum = 64;

at::Tensor norm_twin(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                     NormOptions options) {
  if (options.centred) return at::layer_norm(x, {x.size(-1)}, weight, bias, options.eps);
  const at::Tensor exact = x.to(at::kFloat);
  at::Tensor y = exact.mul(exact.square().mean(-1, true).add(options.eps).rsqrt()).to(x.dtype());
  if (weight.defined()) y = y.mul(weight);
  return bias.defined() ? y.add(bias) : y;
}

Tensors norm_backward(bool centred, const Tensors& saved, const Tensors& gradients) {
  const at::Tensor &sum = saved[0], &weight = saved[1], &statistics = saved[2];
  const at::Tensor upstream = dense(gradients[0]);
  const at::Tensor bypass = gradients.size() > 1 ? dense(gradients[1]) : at::Tensor();
  const int64_t width = sum.size(-1), rows = statistics.size(0);
  const int64_t parts = (rows + kRowsPerPartialSum - 1) / kRowsPerPartialSum;
  const at::Tensor result = empty_as(sum), partial = at::zeros({parts, 2, width}, sum.options());
  in_parallel(parts, kRowsPerPartialSum * width, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      const int64_t row = part * kRowsPerPartialSum, at = row * width;
      kernels::norm_backward(
          {std::min(kRowsPerPartialSum, rows - row), width, centred, floats(weight)},
          floats(sum, at), floats(statistics, 2 * row), floats(upstream, at), floats(bypass, at),
          floats(result, at), floats(partial, part * 2 * width));
    }
  });
  const at::Tensor parameters = partial.sum(0);
  return {result, result, parameters[0], parameters[1]};
}

}  // namespace

Tensors norm(const at::Tensor& input, const at::Tensor& residual, const at::Tensor& weight,
             const at::Tensor& bias, NormOptions options) {
  const int64_t width = input.size(-1);
  expect_shape(residual, input.sizes(), "norm: the residual");
  expect_shape(weight, {width}, "norm: the weight");
  expect_shape(bias, {width}, "norm: the bias");
  if (!fusable({input, residual, weight, bias}) || width == 0) {
    const at::Tensor sum = residual.defined() ? input.add(residual) : input;
    return {norm_twin(sum, weight, bias, options), sum};
  }

  const auto forward = [&] {
    const at::Tensor x = dense(input), added = dense(residual);
    const at::Tensor gain = dense(weight), offset = dense(bias);
    const int64_t rows = x.numel() / width;
    const at::Tensor output = empty_as(x), sum = empty_as(added);
    const at::Tensor statistics = at::empty({rows, 2}, x.options());
    in_parallel(rows, width, [&](int64_t begin, int64_t end) {
      const int64_t at = begin * width;
      kernels::norm_forward({end - begin, width, options.centred, floats(gain)},
                            static_cast<float>(options.eps), floats(x, at), floats(added, at),
                            floats(offset), floats(sum, at), floats(output, at),
                            floats(statistics, 2 * begin));
    });
    return sum.defined() ? ForwardResult{{output, sum}, {sum, gain, statistics}}
                         : ForwardResult{{output}, {x, gain, statistics}};
  };
  const Tensors outputs = differentiable({input, residual, weight, bias}, forward,
                                         std::bind_front(norm_backward, options.centred));
  return {outputs[0], residual.defined() ? outputs[1] : input};
}

}  // namespace runtime
