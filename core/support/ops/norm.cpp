#include <ATen/ops/layer_norm.h>

#include "kernels/cuda/norm.h"
#include "ops/cuda_kernels.h"

namespace runtime {
namespace {

// This is fixed, so that the parameters' gradients do not depend on the number of threads.
constexpr int64_t kRowsPerPartialSum = 64;

at::Tensor reference_norm(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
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

// The kernels' tensors, all contiguous. `sum` is the input where there is no residual.
struct NormTensors {
  at::Tensor sum, statistics, weight;

  int64_t width() const { return sum.size(-1); }
  int64_t rows() const { return statistics.size(0); }
};

void normalise(const NormTensors& t, const at::Tensor& input, const at::Tensor& residual,
               const at::Tensor& bias, const at::Tensor& output, NormOptions options) {
  const int64_t width = t.width();
  const auto eps = static_cast<float>(options.eps);
  const at::Tensor sum = residual.defined() ? t.sum : at::Tensor();
  if (device().uses_cuda_kernels()) {
    launch_on(cuda::NormForward{t.rows(), width, options.centred, eps, address(input),
                                address(residual), typed_array(t.weight), typed_array(bias),
                                address(sum), address(output), floats(t.statistics)},
              width, {input, residual, t.weight, bias});
    return;
  }
  in_parallel(t.rows(), width, [&](int64_t begin, int64_t end) {
    const int64_t at = begin * width;
    kernels::norm_forward({end - begin, width, options.centred, floats(t.weight)}, eps,
                          floats(input, at), floats(residual, at), floats(bias), floats(sum, at),
                          floats(output, at), floats(t.statistics, 2 * begin));
  });
}

// Fills `result` with the input's gradient, and returns the weight's and the bias's as [2, width].
at::Tensor differentiate(const NormTensors& t, const at::Tensor& upstream, const at::Tensor& bypass,
                         const at::Tensor& result, bool centred) {
  const int64_t width = t.width(), rows = t.rows();
  const int64_t parts = (rows + kRowsPerPartialSum - 1) / kRowsPerPartialSum;
  const at::Tensor partial = at::empty({parts, 2, width}, t.statistics.options());
  if (device().uses_cuda_kernels()) {
    launch_on(
        cuda::NormBackward{rows, width, centred, address(t.sum), address(upstream), address(bypass),
                           typed_array(t.weight), floats(t.statistics), address(result)},
        width, {t.sum, upstream, bypass, t.weight});
    launch_on(cuda::NormParameters{rows, width, kRowsPerPartialSum, address(t.sum),
                                   address(upstream), floats(t.statistics), floats(partial)},
              width, {t.sum, upstream});
  } else {
    partial.zero_();
    in_parallel(parts, kRowsPerPartialSum * width, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) {
        const int64_t row = part * kRowsPerPartialSum, at = row * width;
        kernels::norm_backward(
            {std::min(kRowsPerPartialSum, rows - row), width, centred, floats(t.weight)},
            floats(t.sum, at), floats(t.statistics, 2 * row), floats(upstream, at),
            floats(bypass, at), floats(result, at), floats(partial, part * 2 * width));
      }
    });
  }
  return partial.sum(0);
}

// Without `row_ranges`, all rows share one weight and bias.
Tensors norm_fused(const at::Tensor& input, const at::Tensor& residual, const at::Tensor& weight,
                   const at::Tensor& bias, const std::optional<RowRanges>& row_ranges,
                   NormOptions options) {
  const auto part = [](const NormTensors& all, const RowRange& range) {
    return NormTensors{range.of(all.sum), range.of(all.statistics), all.weight[range.sample]};
  };
  const auto forward = [&] {
    const at::Tensor x = dense(input), added = dense(residual), offset = dense(bias),
                     y = empty_as(x);
    const NormTensors all{added.defined() ? empty_as(x) : x,
                          at::empty({x.numel() / x.size(-1), 2}, x.options().dtype(at::kFloat)),
                          dense(weight)};
    if (!row_ranges) normalise(all, x, added, offset, y, options);
    for (const RowRange& s : row_ranges.value_or(RowRanges()))
      normalise(part(all, s), s.of(x), s.of(added), offset[s.sample], s.of(y), options);
    return ForwardResult{added.defined() ? Tensors{y, all.sum} : Tensors{y},
                         {all.sum, all.statistics, all.weight}};
  };
  const auto backward = [=](const Tensors& saved, const Tensors& gradients) {
    const NormTensors all{saved[0], saved[1], saved[2]};
    const at::Tensor upstream = dense(gradients[0]), result = empty_as(all.sum);
    const at::Tensor bypass = gradients.size() > 1 ? dense(gradients[1]) : at::Tensor();
    const at::Tensor parameters =
        row_ranges ? all.statistics.new_zeros({all.weight.size(0), 2, all.width()})
                   : differentiate(all, upstream, bypass, result, options.centred);
    for (const RowRange& s : row_ranges.value_or(RowRanges())) {
      parameters[s.sample].add_(
          differentiate(part(all, s), s.of(upstream), s.of(bypass), s.of(result), options.centred));
    }
    return Tensors{result, result, parameters.select(-2, 0), parameters.select(-2, 1)};
  };
  const Tensors outputs = differentiable({input, residual, weight, bias}, forward, backward);
  return {outputs[0], residual.defined() ? outputs[1] : input};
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
    return {reference_norm(sum, weight, bias, options), sum};
  }

  return norm_fused(input, residual, weight, bias, std::nullopt, options);
}

Tensors norm_by_sample(const at::Tensor& input, const at::Tensor& residual,
                       const at::Tensor& weights, const at::Tensor& biases,
                       const RowRanges& row_ranges, NormOptions options) {
  expect_shape(residual, input.sizes(), "norm: the residual");
  if (has_kernel(input, residual, weights, biases) && input.size(1) > 0)
    return norm_fused(input, residual, weights, biases, row_ranges, options);
  Tensors results = norm(input, residual, {}, {}, options);
  results[0] = results[0].mul(spread(weights, row_ranges)).add(spread(biases, row_ranges));
  return results;
}

}  // namespace runtime
