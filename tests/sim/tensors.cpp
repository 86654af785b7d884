#include "tensors.h"

#include <ATen/EmptyTensor.h>

#include <cstring>

#include "memory.h"
#include "rules.h"

namespace runtime::sim {

std::string describe(const at::Tensor& tensor) {
  return fmt::format("{}{} on {}", c10::toString(tensor.scalar_type()), tensor.sizes().vec(),
                     tensor.device().str());
}

int64_t extent_in_bytes(const at::Tensor& tensor) {
  return static_cast<int64_t>(
      at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize()));
}

void use_tensor(const at::Tensor& tensor, const Use& use) {
  if (tensor.numel() == 0) return;
  const int64_t begin = tensor.storage_offset() * tensor.element_size();
  const int64_t bytes = extent_in_bytes(tensor);
  if (std::cmp_greater(begin + bytes, tensor.storage().nbytes())) {
    violate(Rule::kIllegalAddress,
            "`{}` uses bytes {} to {} for {}, but its storage has {}; allocate it again first",
            use.user, begin, begin + bytes, describe(tensor), tensor.storage().nbytes());
  }
  use_memory(static_cast<const char*>(tensor.storage().data()) + begin, bytes, use);
}

c10::Storage host_storage(const c10::Storage& storage) {
  return {c10::Storage::use_byte_size_t(), storage.nbytes(),
          c10::DataPtr(host_address(storage.data()), c10::kCPU)};
}

at::Tensor host_view(const at::Tensor& tensor, const c10::Storage& on_host) {
  at::Tensor view = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(on_host), c10::DispatchKeySet(c10::DispatchKey::CPU), tensor.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                    tensor.storage_offset());
  return view;
}

at::Tensor host_view(const at::Tensor& tensor) {
  return host_view(tensor, host_storage(tensor.storage()));
}

at::Tensor device_copy(const at::Tensor& result, std::string_view writer) {
  at::Tensor copy = at::detail::empty_strided_generic(
      result.sizes(), result.strides(), &device_allocator(),
      c10::DispatchKeySet(c10::DispatchKey::CUDA), result.scalar_type());
  if (copy.numel() == 0) return copy;
  use_tensor(copy, {writer, enqueue(current_stream()), /*writes=*/true});
  std::memcpy(host_address(copy.const_data_ptr()), result.const_data_ptr(), extent_in_bytes(copy));
  return copy;
}

}  // namespace runtime::sim
