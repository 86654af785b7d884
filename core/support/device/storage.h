// These functions free and restore a tensor's memory while autograd and other tensors keep
// referring to them.
#pragma once

#include <ATen/core/Tensor.h>

namespace runtime {

// See tensor_alias, tensor_set_allocated and tensor_borrow_memory in abi.h.
at::Tensor alias(const at::Tensor& base, int64_t offset, at::IntArrayRef shape);
void set_allocated(const at::Tensor& base, bool allocated);
void borrow_memory(const at::Tensor& base, const at::Tensor& lender);

// Allocates main memory that can be pinned. Pinning covers whole pages, so no other tensor shares
// them.
at::Tensor allocate_whole_pages(int64_t bytes);

}  // namespace runtime
