#include <ATen/ops/layer_norm.h>

#include "kernels/cuda/norm.h"
#include "ops/cuda_kernels.h"
#include "ops/linear_notes.h"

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
  return (bias.defined() ? y.add(bias) : y).to(x.dtype());  // The parameters may be in fp32.
}

// The kernels' tensors, all contiguous. `sum` is the input where there is no residual. Without
// `by_sample`, all rows share one weight and bias.
struct NormTensors {
  at::Tensor sum, statistics, weight;
  std::optional<SampleRows> by_sample;

  int64_t width() const { return sum.size(-1); }
  int64_t rows() const { return statistics.size(0); }
  int64_t samples() const { return by_sample ? weight.size(0) : 1; }
  std::vector<RowRange> ranges() const {
    return by_sample ? by_sample->ranges() : std::vector{RowRange{0, 0, rows()}};
  }
  cuda::SampleTable table() const {
    return by_sample ? by_sample->table(samples()) : cuda::SampleTable::single(rows());
  }
};

void normalise(const NormTensors& t, const at::Tensor& input, const at::Tensor& residual,
               const at::Tensor& bias, const at::Tensor& output, NormOptions options) {
  const int64_t width = t.width();
  const auto eps = static_cast<float>(options.eps);
  const at::Tensor sum = residual.defined() ? t.sum : at::Tensor();
  if (device().uses_cuda_kernels()) {
    launch_on(cuda::NormForward{t.table(), width, options.centred, eps, address(input),
                                address(residual), typed_array(t.weight), typed_array(bias),
                                address(sum), address(output), floats(t.statistics)},
              width, {input, residual, t.weight, bias});
    return;
  }
  for (const RowRange& range : t.ranges()) {
    in_parallel(range.count, width, [&](int64_t begin, int64_t end) {
      const int64_t row = range.first + begin, at = row * width, own = range.sample * width;
      kernels::norm_forward({end - begin, width, options.centred, floats(t.weight, own)}, eps,
                            floats(input, at), floats(residual, at), floats(bias, own),
                            floats(sum, at), floats(output, at), floats(t.statistics, 2 * row));
    });
  }
}

struct NormGradients {
  at::Tensor upstream, bypass, result;
  bool centred, parameters_train, sums_columns;
};

// Both fill `result` with the input's gradient. If the parameters train, they return the weight's
// and the bias's as [samples, 2, width].
at::Tensor differentiate_in_cuda(const NormTensors& t, const NormGradients& g) {
  const int64_t width = t.width();
  const bool sums = g.parameters_train || g.sums_columns;
  const auto launch = [&]<typename Kernel>(std::type_identity<Kernel> /*kernel*/) {
    // Its rows are summed one after the other, so about 2,048 parts keep the GPU busy.
    const int64_t rows_per_part = sums ? std::clamp<int64_t>(t.rows() / 2048, 8, 64) : 1;
    const cuda::SampleTable table = t.table();
    const int64_t parts = table.parts_per_sample(rows_per_part);
    at::Tensor partial =
        sums ? t.statistics.new_empty({t.samples(), parts, Kernel::kSums, width}) : at::Tensor();
    launch_on(Kernel{table, width, rows_per_part, g.centred, address(t.sum), address(g.upstream),
                     address(g.bypass), typed_array(t.weight), floats(t.statistics),
                     address(g.result), floats(partial)},
              width, {t.sum, g.upstream, g.bypass, t.weight});
    return partial;
  };
  using ByWarp = cuda::NormBackward<cuda::Warp::kLanesOnGpu>;
  const at::Tensor partial =
      width <= int64_t{ByWarp::kLanes} * ByWarp::kPacks * cuda::kWide
          ? launch(std::type_identity<ByWarp>())
          : launch(std::type_identity<cuda::NormBackward<cuda::kBlockThreads>>());
  if (!sums) return {};
  const at::Tensor totals = partial.sum(1);
  if (g.sums_columns) set_column_sums(g.result, totals.select(1, 2));
  return totals;
}

at::Tensor differentiate_on_cpu(const NormTensors& t, const NormGradients& g) {
  const int64_t width = t.width();
  const at::Tensor totals =
      g.parameters_train ? t.statistics.new_zeros({t.samples(), 2, width}) : at::Tensor();
  for (const RowRange& range : t.ranges()) {
    const int64_t parts = (range.count + kRowsPerPartialSum - 1) / kRowsPerPartialSum;
    const at::Tensor partial = totals.defined() ? totals.new_zeros({parts, 2, width}) : totals;
    in_parallel(parts, kRowsPerPartialSum * width, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) {
        const int64_t done = part * kRowsPerPartialSum, row = range.first + done, at = row * width;
        kernels::norm_backward({std::min(kRowsPerPartialSum, range.count - done), width, g.centred,
                                floats(t.weight, range.sample * width)},
                               floats(t.sum, at), floats(t.statistics, 2 * row),
                               floats(g.upstream, at), floats(g.bypass, at), floats(g.result, at),
                               floats(partial, part * 2 * width));
      }
    });
    if (totals.defined()) totals[range.sample].add_(partial.sum(0));
  }
  return totals;
}

// The sum is an output even if it is only the input. A residual connection that starts from it then
// gets its gradient added inside the kernel.
Tensors norm_fused(const at::Tensor& input, const at::Tensor& residual, const at::Tensor& weight,
                   const at::Tensor& bias, const std::optional<SampleRows>& by_sample,
                   NormOptions options) {
  const auto forward = [&] {
    const at::Tensor x = dense(input), added = dense(residual), y = empty_as(x);
    const NormTensors t{added.defined() ? empty_as(x) : x,
                        at::empty({x.numel() / x.size(-1), 2}, x.options().dtype(at::kFloat)),
                        dense(weight), by_sample};
    normalise(t, x, added, dense(bias), y, options);
    return ForwardResult{{y, t.sum.detach()}, {t.sum, t.statistics, t.weight}, true};
  };
  const bool parameters_train = needs_gradient(weight) || needs_gradient(bias);
  const bool sums_columns = note_of(input).has_bias || note_of(residual).has_bias;
  const auto backward = [=](const Tensors& saved, const Tensors& gradients) {
    if (!gradients[0].defined()) return Tensors{gradients[1], gradients[1], {}, {}};
    const NormTensors t{saved[0], saved[1], saved[2], by_sample};
    const NormGradients g{dense(gradients[0]), dense(gradients[1]), empty_as(t.sum),
                          options.centred,     parameters_train,    sums_columns};
    at::Tensor totals =
        device().uses_cuda_kernels() ? differentiate_in_cuda(t, g) : differentiate_on_cpu(t, g);
    if (!parameters_train) return Tensors{g.result, g.result, {}, {}};
    if (!by_sample) totals = totals[0];
    return Tensors{g.result, g.result, totals.select(-2, 0), totals.select(-2, 1)};
  };
  Tensors outputs = differentiable({input, residual, weight, bias}, forward, backward);
  // A sum that depends on nothing trainable must not ask for a gradient.
  if (!residual.defined() && !input.requires_grad()) outputs[1] = input;
  return outputs;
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
                       const at::Tensor& weights, const at::Tensor& biases, const SampleRows& rows,
                       NormOptions options) {
  expect_shape(residual, input.sizes(), "norm: the residual");
  if (has_kernel(input, residual, weights, biases) && input.size(1) > 0)
    return norm_fused(input, residual, weights, biases, rows, options);
  Tensors results = norm(input, residual, {}, {}, options);
  results[0] = results[0].mul(rows.spread(weights)).add(rows.spread(biases));
  return results;
}

}  // namespace runtime
