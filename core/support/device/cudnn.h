// cuDNN's attention over packed rows. A build without CUDA links no_cuda.cpp instead.
#pragma once

#include <ATen/core/Tensor.h>

#include <compare>

namespace runtime::cudnn {

// cuDNN compiles kernels for each distinct shape, so `segments` and `rows` are rounded upper
// bounds.
struct AttentionShape {
  c10::ScalarType type;
  int64_t heads, kv_heads, head_size;
  double scale;
  bool causal;  // a segment's last query is then aligned with its last key
  int64_t window;
  int64_t segments, rows;
  // If set, all segments have this many queries and keys, and LibTorch calls cuDNN for us.
  int64_t equal_length = 0;

  auto operator<=>(const AttentionShape&) const = default;
};

struct AttentionTensors {
  // These hold each segment's offset in elements, as int64 [segments + 1]. Unused segments are
  // empty.
  at::Tensor query_offsets, key_offsets, log_sum_offsets;
  at::Tensor query_counts, key_counts;   // int32 [segments]
  at::Tensor query, key, value, output;  // contiguous [rows, heads, head size]
  at::Tensor log_sums;                   // fp32 [rows, heads]
  // Only the backward pass uses these.
  at::Tensor output_gradient, query_gradient, key_gradient, value_gradient;
};

// Fills `output` and `log_sums`, or if there is an `output_gradient`, the other three gradients.
// The first call for a shape compiles its kernels.
void attend(const AttentionShape& shape, const AttentionTensors& tensors);

}  // namespace runtime::cudnn
