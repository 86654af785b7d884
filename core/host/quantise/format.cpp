#include "quantise/format.h"

#include <ATen/ceil_div.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/stack.h>

#include "ops/cuda_kernels.h"

namespace runtime {
namespace {

using cuda::kRun;

int64_t block_of(Scaling scaling) {
  return scaling == Scaling::kBlock128 ? 128 : scaling == Scaling::kMx ? 32 : kRun;
}

c10::ScalarType type_of(Element element) {
  return element == Element::kE4M3   ? at::kFloat8_e4m3fn
         : element == Element::kE5M2 ? at::kFloat8_e5m2
                                     : at::kFloat4_e2m1fn_x2;
}

// _scaled_mm needs multiples of 16 bytes, and mistakes one block per row for row-wise scaling.
cuda::Runs padded_runs(const at::Tensor& matrix, const Cast& cast) {
  const int64_t rows = matrix.size(cast.transposed ? 1 : 0);
  const int64_t columns = matrix.size(cast.transposed ? 0 : 1), block = block_of(cast.scaling);
  const int64_t padded_columns = cast.scaling == Scaling::kBlock128
                                     ? std::max(2 * block, at::round_up(columns, block))
                                     : at::round_up(columns, int64_t{32});
  return {address(matrix),      matrix.size(0), matrix.size(1),
          cast.transposed,      cast.rotated,   at::round_up(rows, cast.in_tiles ? block : 16),
          padded_columns / kRun};
}

// This reference implementation of Runs::read returns fp32 [rows, runs, kRun]. It adds in the same
// order as the kernel, so the results are bitwise equal.
at::Tensor read_runs(const at::Tensor& matrix, const cuda::Runs& runs) {
  at::Tensor x = (runs.transposed ? matrix.t() : matrix).to(at::kFloat);
  x = at::constant_pad_nd(x, {0, runs.runs * kRun - x.size(1), 0, runs.rows - x.size(0)})
          .contiguous();
  if (runs.rotated) {
    std::vector<double> signs(kRun);
    for (int i = 0; i < kRun; ++i) signs[i] = (cuda::kHadamardSigns >> i & 1) != 0 ? -0.25 : 0.25;
    x = x.view({-1, kRun}).mul(to_device(host_tensor(signs).to(at::kFloat))).t().contiguous();
    for (int64_t groups = kRun / 2; groups > 0; groups /= 2) {
      const Tensors pair = x.view({groups, 2, -1}).unbind(1);
      x = at::stack({pair[0].add(pair[1]), pair[0].sub(pair[1])}, 1);
    }
    x = x.view({kRun, -1}).t().contiguous();
  }
  return x.view({runs.rows, runs.runs, kRun});
}

// Reduces [rows, runs] to [rows, blocks]. All rows of a tile get the tile's maximum.
at::Tensor block_maxima(const at::Tensor& run_maxima, const Cast& cast) {
  const int64_t rows = run_maxima.size(0), block = block_of(cast.scaling);
  const int64_t height = cast.in_tiles ? block : 1;
  if (height == 1 && block == kRun) return run_maxima;
  return run_maxima.view({rows / height, height, -1, block / kRun})
      .amax({1, 3}, /*keepdim=*/true)
      .expand({-1, height, -1, 1})
      .reshape({rows, -1})
      .contiguous();
}

// Rounding up keeps a block's largest element in range.
at::Tensor next_power_of_two(const at::Tensor& x) {
  constexpr int32_t kMantissa = (1 << 23) - 1;
  const at::Tensor bits = x.clamp_min(FLT_MIN).view(at::kInt).add(kMantissa);
  return bits.bitwise_and_(~kMantissa).view(at::kFloat).add_(x.mul(0));
}

void set_block_scales(const at::Tensor& maxima, Quantised& result) {
  const at::Tensor exact = maxima.div(cuda::largest_of(result.element));
  if (result.scaling != Scaling::kNv) {
    result.block_scales = next_power_of_two(exact);
    return;
  }
  constexpr float kLargestScale = cuda::largest_of(Element::kE4M3);
  result.tensor_scale = exact.amax({0, 1}).div_(kLargestScale).clamp_min_(FLT_MIN);
  result.block_scales = exact.div(result.tensor_scale)
                            .clamp_max_(kLargestScale)
                            .to(at::kFloat8_e4m3fn)
                            .to(at::kFloat);
}

// Returns the scales in a shape that broadcasts over [rows, blocks, elements].
at::Tensor whole_scales(const Quantised& matrix) {
  if (!matrix.block_scales.defined()) return matrix.tensor_scale;
  const at::Tensor blocks = matrix.block_scales.unsqueeze(2);
  return matrix.tensor_scale.defined() ? blocks.mul(matrix.tensor_scale) : blocks;
}

at::Tensor by_block(const at::Tensor& values, const Quantised& matrix) {
  return values.view({values.size(0), -1, block_of(matrix.scaling)});
}

// This reference implementation of cuda::to_e2m1 packs two codes into a byte.
at::Tensor to_nibbles(const at::Tensor& x, const std::optional<RandomKey>& dither) {
  const at::Tensor size = x.abs(), range = size.mul(0.5).floor_().clamp_max_(2);
  const at::Tensor steps = size.mul(2).div_(range.mul(2).clamp_min_(1));  // of 0.5, 1 or 2
  at::Tensor rounded = dither ? steps.floor() : steps.round();
  if (dither) {
    const at::Tensor uniforms = at::empty(x.sizes(), at::kFloat);
    dither->uniform(0, uniforms.numel(), floats(uniforms));
    rounded.add_(steps.sub(rounded).gt_(to_device(uniforms)));
  }
  const Tensors pair = rounded.add_(range, 2).add_(x.lt(0), 8).view({-1, 2}).unbind(1);
  return pair[0].add(pair[1], 16).nan_to_num_().to(at::kByte);
}

at::Tensor encode_reference(const at::Tensor& runs, const Cast& cast, const Quantised& result) {
  const float limit = cuda::largest_of(cast.element);
  const at::Tensor x = by_block(runs, result)
                           .mul(whole_scales(result).clamp_min(FLT_MIN).reciprocal_())
                           .clamp_(-limit, limit);
  return (cast.element == Element::kE2M1 ? to_nibbles(x, cast.dither)
                                         : x.to(type_of(cast.element)).view(at::kByte))
      .view({runs.size(0), -1});
}

at::Tensor encode_fp4_fused(const at::Tensor& matrix, const cuda::Runs& runs, const Cast& cast,
                            const Quantised& result) {
  at::Tensor codes = at::empty({runs.rows, runs.runs * kRun / 2}, device().options(at::kByte));
  launch_on(cuda::CastToFp4{runs, floats(result.block_scales), floats(result.tensor_scale),
                            cast.dither.has_value(), cast.dither ? cast.dither->value() : 0,
                            codes.data_ptr<uint8_t>()},
            matrix.size(1), {matrix});
  return codes;
}

at::Tensor run_maxima_fused(const at::Tensor& matrix, const cuda::Runs& runs) {
  at::Tensor maxima = at::empty({runs.rows, runs.runs}, device().options(at::kFloat));
  launch_on(cuda::RunMaxima{runs, floats(maxima)}, matrix.size(1), {matrix});
  return maxima;
}

Quantised without_codes(const at::Tensor& matrix, const Cast& cast) {
  return {.element = cast.element,
          .scaling = cast.scaling,
          .rows = matrix.size(cast.transposed ? 1 : 0),
          .columns = matrix.size(cast.transposed ? 0 : 1),
          .tensor_scale = cast.scaling == Scaling::kTensor ? cast.scale : at::Tensor()};
}

// FP4 has kernels of its own, since its scales depend on the whole matrix.
Quantised cast_one_way(const at::Tensor& x, const Cast& cast) {
  const cuda::Runs runs = padded_runs(x, cast);
  const at::Tensor reference = fusable_in_cuda({x}) ? at::Tensor() : read_runs(x, runs);
  Quantised result = without_codes(x, cast);
  if (cast.scaling != Scaling::kTensor) {
    set_block_scales(
        block_maxima(reference.defined() ? reference.abs().amax(2) : run_maxima_fused(x, runs),
                     cast),
        result);
  }
  result.codes = reference.defined() ? encode_reference(reference, cast, result)
                                     : encode_fp4_fused(x, runs, cast, result);
  return result;
}

BothWays cast_to_fp8_fused(const at::Tensor& x, Cast cast, bool plain, bool transposed,
                           bool finds_largest) {
  const bool has_blocks = cast.scaling != Scaling::kTensor;
  const int64_t side = has_blocks ? block_of(cast.scaling) : 2 * kRun;
  const auto output = [&](bool is_transposed, bool is_wanted, Quantised& result) {
    cast.transposed = is_transposed;
    const cuda::Runs runs = padded_runs(x, cast);
    if (!is_wanted) return cuda::CastToFp8::Output{runs};
    result = without_codes(x, cast);
    result.codes = at::empty({runs.rows, runs.runs * kRun}, device().options(at::kByte));
    if (has_blocks)
      result.block_scales =
          at::empty({runs.rows, runs.runs * kRun / side}, device().options(at::kFloat));
    return cuda::CastToFp8::Output{runs, result.codes.data_ptr<uint8_t>(),
                                   floats(result.block_scales)};
  };
  BothWays results{};
  cuda::CastToFp8 kernel{output(false, plain, results.plain),
                         output(true, transposed, results.transposed), cast.element, side};
  // Each direction pads its rows least, so the other's columns cover them.
  kernel.tiles_down = kernel.transposed.runs.runs * kRun / side;
  kernel.tiles_across = kernel.plain.runs.runs * kRun / side;
  kernel.in_tiles = cast.in_tiles;
  kernel.tensor_scale = has_blocks ? nullptr : floats(cast.scale);
  const at::Tensor maxima =
      finds_largest ? at::empty({kernel.warps()}, device().options(at::kFloat)) : at::Tensor();
  kernel.maxima = floats(maxima);
  launch_on(kernel, x.size(1), {x});
  if (finds_largest) results.largest = maxima.amax(0);
  return results;
}

// Returns the value of each byte as [256, 1], or as [256, 2] for E2M1.
at::Tensor code_table(Element element) {
  constexpr std::array kE2m1{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
  std::vector<double> values;
  for (int byte = 0; byte < 256; ++byte) {
    const auto code = static_cast<uint8_t>(byte);
    if (element == Element::kE4M3) {
      values.push_back(c10::Float8_e4m3fn(code, c10::Float8_e4m3fn::from_bits()));
    } else if (element == Element::kE5M2) {
      values.push_back(c10::Float8_e5m2(code, c10::Float8_e5m2::from_bits()));
    } else {
      for (const int half : {byte % 16, byte / 16})
        values.push_back(half < 8 ? kE2m1[half] : -kE2m1[half - 8]);
    }
  }
  return to_device(host_tensor(values).to(at::kFloat).view({256, -1}));
}

}  // namespace

at::Tensor largest_magnitude(const at::Tensor& matrix) {
  // The norm is one pass on a GPU, but is not vectorised on the CPU.
  return matrix.is_cuda()
             ? at::linalg_vector_norm(matrix, INFINITY, std::nullopt, false, at::kFloat)
             : matrix.abs().max().to(at::kFloat);
}

at::Tensor largest_magnitude_unless(const at::Tensor& known, const at::Tensor& matrix) {
  if (!fusable_in_cuda({matrix})) return largest_magnitude(matrix);
  const at::Tensor x = dense(matrix);
  cuda::MaximaIfNeeded kernel{address(x), x.numel(), floats(known)};
  const at::Tensor maxima = known.new_empty({kernel.warps()});
  kernel.maxima = floats(maxima);
  launch_on(kernel, x.numel(), {x});
  return maxima.amax(0);
}

BothWays quantise(const at::Tensor& matrix, const std::optional<Cast>& plain,
                  const std::optional<Cast>& transposed, bool finds_largest) {
  const at::Tensor x = dense(matrix);
  const Cast& either = plain ? *plain : transposed.value();
  if (fusable_in_cuda({x}) && either.element != Element::kE2M1)
    return cast_to_fp8_fused(x, either, plain.has_value(), transposed.has_value(), finds_largest);
  return {plain ? cast_one_way(x, *plain) : Quantised{},
          transposed ? cast_one_way(x, *transposed) : Quantised{},
          finds_largest ? largest_magnitude(x) : at::Tensor()};
}

at::Tensor restore(const Quantised& matrix) {
  const int64_t rows = matrix.codes.size(0);
  const at::Tensor table = code_table(matrix.element);
  // View each row as one integer, since LibTorch looks up scalars far faster than rows.
  const at::Tensor values = table.view(table.size(1) == 1 ? at::kInt : at::kLong)
                                .view(-1)
                                .index_select(0, matrix.codes.view(-1).to(at::kInt))
                                .view(at::kFloat);
  return by_block(values.view({rows, -1}), matrix)
      .mul_(whole_scales(matrix))
      .view({rows, -1})
      .narrow(0, 0, matrix.rows);
}

at::Tensor typed_codes(const Quantised& matrix) {
  return matrix.codes.view(type_of(matrix.element));
}

}  // namespace runtime
