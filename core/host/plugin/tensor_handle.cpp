#include "plugin/tensor_handle.h"

#include <ATen/ops/empty.h>

#include <mutex>

#include "device/dtype.h"
#include "plugin/boundary.h"

// If this is inlined, GCC warns of a mismatched new and delete.
[[gnu::noinline]] void* rt_tensor::operator new(size_t bytes) {
  return ::operator new(bytes);
}

void rt_tensor::operator delete(void* memory) {
  static std::mutex mutex;
  static std::array<void*, 4096> waiting{};
  static size_t next = 0;
  const std::scoped_lock lock(mutex);
  ::operator delete(std::exchange(waiting[next++ % waiting.size()], memory));
}

namespace runtime {

rt_tensor* wrap(at::Tensor tensor) {
  return tensor.defined() ? new rt_tensor{std::move(tensor)} : nullptr;
}

rt_tensor* wrap(at::Tensor on_device, at::Tensor origin) {
  auto* handle = new rt_tensor(std::move(on_device));
  handle->origin = std::move(origin);
  handle->origin_version = handle->value._version();
  return handle;
}

void release(rt_tensor* handle) {
  if (handle != nullptr && --handle->references == 0) delete handle;
}

at::Tensor take(rt_tensor* handle) {
  at::Tensor tensor = optional(handle);
  release(handle);
  return tensor;
}

const at::Tensor& required(const rt_tensor* handle, const char* what) {
  if (handle == nullptr) fail("got a null tensor for {}", what);
  check_handle(handle);
  return handle->value;
}

at::Tensor optional(const rt_tensor* handle) {
  return handle != nullptr ? required(handle, "") : at::Tensor();
}

at::Tensor in_main_memory(const rt_tensor* handle, const char* what) {
  const at::Tensor& value = required(handle, what);
  const bool current = handle->origin.defined() && value._version() == handle->origin_version;
  return current ? handle->origin : to_main_memory(value);
}

at::IntArrayRef sizes_of(const rt_array& array) {
  return {span_of(array.shape, array.ndim).data(), static_cast<size_t>(array.ndim)};
}

at::Tensor copy_of(const rt_array& array) {
  at::Tensor tensor = at::empty(sizes_of(array), from_abi(array.dtype));
  if (tensor.numel() == 0) return tensor;
  if (array.data == nullptr) fail("got an array without data");
  std::memcpy(tensor.data_ptr(), array.data, tensor.nbytes());
  return tensor;
}

rt_array describe(const at::Tensor& tensor) {
  const bool readable = tensor.is_cpu() && tensor.is_contiguous() && tensor.storage().nbytes() > 0;
  return {to_abi(tensor.scalar_type()), static_cast<int32_t>(tensor.dim()), tensor.sizes().data(),
          readable ? tensor.const_data_ptr() : nullptr};
}

}  // namespace runtime
