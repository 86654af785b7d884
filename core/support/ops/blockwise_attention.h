// Attention with a softcap or dropout, which no fused kernel here has. It scores one chunk of
// queries at a time and saves only its inputs, so its memory is linear in the length.
#pragma once

#include "ops/layers.h"

namespace runtime {

inline bool needs_blockwise_attention(const AttentionOptions& options) {
  return options.softcap != 0 || options.dropout != 0;
}

// The arguments must have passed check_attention.
at::Tensor blockwise_attention(const at::Tensor& query, const at::Tensor& key,
                               const at::Tensor& value, const AttentionOptions& options);

}  // namespace runtime
