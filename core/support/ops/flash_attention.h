// Attention on a GPU: all of a micro-batch's samples in one call of a kernel for packed rows. That
// is LibTorch's FlashAttention-2, or cuDNN's; see run.cudnn_attention.
#pragma once

#include "device/cudnn.h"
#include "ops/layers.h"

namespace runtime {

// The kernel needs bf16 or fp16, Ampere or later, a head size of at most 256, no bias, and at least
// one query.
bool fits_flash_attention(const at::Tensor& query, const AttentionOptions& options);

// Identifies the kernel that runs. The bounds on segments and rows are 0 unless cuDNN takes packed
// rows.
using AttentionKernel = cudnn::AttentionShape;
inline bool is_cudnn(const AttentionKernel& kernel) {
  return kernel.rows > 0 || kernel.equal_length > 0;
}
AttentionKernel choose_attention_kernel(const at::Tensor& query, const at::Tensor& key,
                                        const AttentionOptions& options);

// cuDNN takes only a run's first shapes. While this object lives, its thread uses up none of them.
class WithoutCudnn {
 public:
  WithoutCudnn();
  WithoutCudnn(const WithoutCudnn&) = delete;
  WithoutCudnn& operator=(const WithoutCudnn&) = delete;
  ~WithoutCudnn();
};

at::Tensor flash_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                           const AttentionOptions& options, const AttentionKernel& kernel);

// Returns the size of the fp32 copies of the query's gradient that the backward pass accumulates
// into. Dry runs use it.
int64_t flash_attention_workspace_bytes(const at::Tensor& query, const AttentionOptions& options);

}  // namespace runtime
