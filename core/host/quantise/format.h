// Quantises matrices to FP8 and FP4. An element's value is its code times its block's scale and its
// tensor's scale.
#pragma once

#include <optional>

#include "base/random.h"
#include "device/device.h"
#include "kernels/cuda/quantise.h"

namespace runtime {

using cuda::Element;

enum class Scaling : uint8_t {
  kTensor,    // one fp32 scale
  kBlock128,  // a power of two for each 128 elements
  kMx,        // a power of two for each 32
  kNv         // an E4M3 scale for each 16, under an fp32 one
};

// Blocks lie along the rows of the result, which is the matmul's reduction axis.
struct Cast {
  Element element;
  Scaling scaling;
  at::Tensor scale{};     // for kTensor: an fp32 scalar
  bool in_tiles = false;  // Blocks are square, so the transpose gets the same values.
  bool transposed = false;
  // Applies a 16-point Hadamard transform, which cancels in a matmul of two rotated matrices.
  bool rotated = false;
  std::optional<RandomKey> dither{};  // rounds E2M1 stochastically
};

// A non-finite element makes its scale non-finite, so such a step is still skipped.
struct Quantised {
  Element element;
  Scaling scaling;
  int64_t rows, columns;    // before padding
  at::Tensor codes;         // bytes, zero-padded to the sizes that GPU matmuls need
  at::Tensor block_scales;  // fp32 [padded rows, blocks]; undefined for kTensor
  at::Tensor tensor_scale;  // an fp32 scalar; undefined for powers of two
};

// Returns the amax as an fp32 scalar.
at::Tensor largest_magnitude(const at::Tensor& matrix);

// Does the same, but need not read the matrix, and may then return 0, if the scalar `known` is
// above zero.
at::Tensor largest_magnitude_unless(const at::Tensor& known, const at::Tensor& matrix);

struct BothWays {
  Quantised plain, transposed;
  at::Tensor largest;  // the matrix's amax
};
// Makes the casts that are given, which differ only in their direction. For FP8 on a GPU, one
// kernel does all of it. The matrix must have at least one element.
BothWays quantise(const at::Tensor& matrix, const std::optional<Cast>& plain,
                  const std::optional<Cast>& transposed, bool finds_largest);
inline Quantised quantise(const at::Tensor& matrix, const Cast& cast) {
  return cast.transposed ? quantise(matrix, std::nullopt, cast, false).transposed
                         : quantise(matrix, cast, std::nullopt, false).plain;
}
// Dequantises the matrix to fp32 [rows, padded columns].
at::Tensor restore(const Quantised& matrix);
// Returns the codes in one of LibTorch's FP8 or FP4 dtypes.
at::Tensor typed_codes(const Quantised& matrix);

}  // namespace runtime
