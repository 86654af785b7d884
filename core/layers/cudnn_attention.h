// Attention by cuDNN, which uses Hopper's own matrix instructions where LibTorch's flash kernel
// does not. It compiles a plan for each shape, so it only takes samples that all have one length.
#pragma once

#include "layers/layers.h"

namespace runtime {

// For arguments that fit flash attention.
bool fits_cudnn_attention(const at::Tensor& query, const at::Tensor& key,
                          const AttentionOptions& options);

at::Tensor cudnn_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                           const AttentionOptions& options);

}  // namespace runtime
