// Attention on a GPU: all of a micro-batch's samples in one call of LibTorch's packed kernel.
#pragma once

#include "layers/layers.h"

namespace runtime {

// It takes bf16 and fp16 from Ampere on, heads of up to 256, no bias, and at least one query.
bool fits_flash_attention(const at::Tensor& query, const AttentionOptions& options);

at::Tensor flash_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                           const AttentionOptions& options);

}  // namespace runtime
