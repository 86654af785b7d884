// Matrices in FP8 and FP4: an element stands for its code times its block's and its tensor's scale.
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

// Blocks lie along the rows of the result, which is the axis that a product sums over.
struct Cast {
  Element element;
  Scaling scaling;
  at::Tensor scale{};     // for kTensor: an fp32 scalar
  bool in_tiles = false;  // blocks are square, so the transpose gets the same values
  bool transposed = false;
  bool rotated = false;  // by a Hadamard transform of each 16, which cancels in a product of two
  std::optional<RandomKey> dither{};  // rounds E2M1 stochastically
};

// A scale is not finite if an element under it was not, so such a step is still skipped.
struct Quantised {
  Element element;
  Scaling scaling;
  int64_t rows, columns;    // before padding
  at::Tensor codes;         // bytes, padded with zeros to what the GPU's products take
  at::Tensor block_scales;  // fp32 [padded rows, blocks]; undefined for kTensor
  at::Tensor tensor_scale;  // an fp32 scalar; undefined for powers of two
};

// An fp32 scalar.
at::Tensor largest_magnitude(const at::Tensor& matrix);

// The matrix has at least one element.
Quantised quantise(const at::Tensor& matrix, const Cast& cast);
// fp32 [rows, padded columns]
at::Tensor restore(const Quantised& matrix);
// The codes as one of LibTorch's FP8 or FP4 types.
at::Tensor typed_codes(const Quantised& matrix);

}  // namespace runtime
