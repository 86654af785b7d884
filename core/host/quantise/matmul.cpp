#include "quantise/matmul.h"

#include <ATen/ops/_scaled_mm.h>
#include <ATen/ops/constant_pad_nd.h>

#include "device/cuda.h"

namespace runtime {
namespace {

// cuBLAS takes byte scales in tiles of 128 rows and 4 blocks, each stored as [32, 4, 4]: the row
// within its 32, which 32, and the block.
at::Tensor in_scale_tiles(const at::Tensor& bytes) {
  const at::Tensor padded =
      at::constant_pad_nd(bytes, {0, -bytes.size(1) & 3, 0, -bytes.size(0) & 127});
  return padded.reshape({padded.size(0) / 128, 4, 32, -1, 4})
      .permute({0, 3, 2, 1, 4})
      .contiguous()
      .view(-1);
}

// Returns the scales in the left operand's layout. Tiles of 128 x 128 are passed as 1 x 128 blocks,
// whose layout is the same in every LibTorch version.
at::Tensor hardware_scales(const Quantised& matrix) {
  const at::Tensor& scales = matrix.block_scales;
  switch (matrix.scaling) {
    case Scaling::kTensor:
      return matrix.tensor_scale;
    case Scaling::kBlock128:
      return scales.t().contiguous().t();
    case Scaling::kMx:  // Take the exponent byte, which is 255 for NaN in both dtypes.
      return in_scale_tiles(scales.view(at::kInt).bitwise_right_shift(23).to(at::kByte))
          .view(at::kFloat8_e8m0fnu);
    default:
      return in_scale_tiles(scales.to(at::kFloat8_e4m3fn).view(at::kByte)).view(at::kFloat8_e4m3fn);
  }
}

}  // namespace

at::Tensor quantised_matmul(const Quantised& a, const Quantised& b, const at::Tensor& bias,
                            c10::ScalarType type, bool emulated) {
  if (emulated) {
    const at::Tensor exact = restore(a).mm(restore(b).t());
    return (bias.defined() ? exact.add_(bias) : exact).to(type);
  }
  constexpr int64_t kBiasAlignment = 16;  // required by cuBLASLt
  const bool fuses_bias = bias.defined() && a.scaling == Scaling::kTensor &&
                          b.rows == b.codes.size(0) && type == at::kBFloat16 &&
                          bias.scalar_type() == type && bias.is_contiguous() &&
                          bias.storage_offset() * bias.element_size() % kBiasAlignment == 0;
  const at::Tensor right_scales = hardware_scales(b);
  at::Tensor result =
      at::_scaled_mm(typed_codes(a), typed_codes(b).t(), hardware_scales(a),
                     b.scaling == Scaling::kBlock128 ? right_scales.t() : right_scales,
                     fuses_bias ? std::optional(bias) : std::nullopt, std::nullopt, type);
  // Detach the result, since autograd restricts a function's outputs that are views.
  result = result.narrow(0, 0, a.rows).narrow(1, 0, b.rows).contiguous().variable_data();
  if (a.scaling == Scaling::kNv) result.mul_(a.tensor_scale.mul(b.tensor_scale).view(1));
  if (bias.defined() && !fuses_bias) result.add_(bias);
  return result;
}

std::string missing_hardware(Scaling scaling) {
  const int capability = device().place.is_cuda() ? cuda::compute_capability() : 0;
  switch (scaling) {
    case Scaling::kTensor:
      return capability >= 89 ? "" : "a GPU of compute capability 8.9 or more";
    case Scaling::kBlock128:
      return capability / 10 == 9 && cuda::runtime_version() >= 12090
                 ? ""
                 : "a GPU of compute capability 9.0, and CUDA 12.9 or later";
    case Scaling::kMx:
      return capability / 10 == 10 ? "" : "a GPU of compute capability 10.0 or 10.3";
    default:
      return capability >= 100 ? "" : "a GPU of compute capability 10.0 or more";
  }
}

}  // namespace runtime
