// Helpers that pass tensors to the CUDA kernels.
#pragma once

#include "kernels/cuda/launch.h"
#include "ops/fusing.h"

namespace runtime {

// Returns whether a CUDA kernel can take these tensors, which must share one dtype. Undefined ones
// do not count, and the first must be defined.
inline bool fusable_in_cuda(const Tensors& tensors) {
  const c10::ScalarType type = tensors[0].scalar_type();
  return device().uses_cuda_kernels() &&
         (type == at::kFloat || type == at::kBFloat16 || type == at::kHalf) &&
         std::ranges::all_of(tensors, [&](const at::Tensor& tensor) {
           return !tensor.defined() ||
                  (tensor.device() == device().place && tensor.scalar_type() == type);
         });
}

// Returns null for an undefined tensor.
inline void* address(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.data_ptr() : nullptr;
}

inline cuda::TypedArray typed_array(const at::Tensor& tensor) {
  return {address(tensor), tensor.defined() ? tensor.scalar_type() : at::kFloat};
}

// Returns how many rows a thread sums over. More rows leave fewer partial sums to add up, but a
// small matrix would then have too few threads.
inline int64_t rows_per_partial_sum(const at::Tensor& matrix) {
  return std::clamp<int64_t>(matrix.numel() >> 19, 8, 64);
}

// Returns the matrix itself if each of its rows is dense, and else a dense copy.
inline at::Tensor with_dense_rows(const at::Tensor& matrix) {
  return matrix.defined() && matrix.stride(1) == 1 && matrix.stride(0) >= matrix.size(1)
             ? matrix
             : dense(matrix);
}

// Returns whether these tensors, in dense rows of `width`, can be read 16 bytes at a time.
inline bool allow_wide_access(int64_t width, const Tensors& tensors) {
  return width % cuda::kWide == 0 && std::ranges::all_of(tensors, [](const at::Tensor& tensor) {
           return reinterpret_cast<uintptr_t>(address(tensor)) % cuda::kAccessBytes == 0 &&
                  (!tensor.defined() || tensor.is_contiguous() ||
                   tensor.stride(0) % cuda::kWide == 0);
         });
}

// `tensors` lists the kernel's arrays that are not freshly allocated, and so may be unaligned. The
// first one sets the dtype.
template <typename Kernel>
void launch_on(const Kernel& kernel, int64_t width, const Tensors& tensors) {
  if (device().is_dry()) return;
  cuda::launch(kernel,
               {tensors[0].is_cuda(), tensors[0].scalar_type(), allow_wide_access(width, tensors)});
}

}  // namespace runtime
