#include "abi/tensor.h"

#include <ATen/DLConvertor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <mutex>

#include "abi/tables.h"
#include "comm/transfer.h"
#include "device/cuda.h"
#include "device/dry.h"
#include "device/dtype.h"
#include "device/storage.h"
#include "model/parameter.h"

// Not inlined, or GCC takes the pair for a mismatch.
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
namespace {

at::IntArrayRef sizes_of(const rt_array& array) {
  return {span_of(array.shape, array.ndim).data(), static_cast<size_t>(array.ndim)};
}

at::Tensor zeros_in_main_memory(int64_t count, c10::ScalarType type, bool pinned) {
  if (!device().is_dry()) return pinned ? pinned_zeros(count, type) : at::zeros({count}, type);
  const at::Tensor zeros = at::empty({count}, device().options(type));
  return device().is_gpu ? dry::move_to_main_memory(zeros) : zeros;
}

const at::Tensor& with_memory(rt_tensor& handle) {
  if (handle.value.numel() > 0 && handle.value.storage().nbytes() == 0)
    fail("the tensor's storage is freed");
  if (!handle.value.is_meta()) return handle.value;
  // A kernel cannot be left out of a dry run, so it runs on zeros.
  if (!handle.origin.defined()) handle.origin = to_main_memory(handle.value);
  return handle.origin;
}

}  // namespace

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

at::Tensor for_any_operator(const rt_tensor* handle) {
  at::Tensor value = optional(handle);
  // Refused under every layout, so that a model that runs on one rank also runs split.
  if (handle != nullptr && handle->parameter != nullptr &&
      handle->parameter->declaration.segment_count > 0) {
    fail(
        "{} has a dimension that strategies may split, so only embedding, linear and "
        "linear_cross_entropy accept it",
        handle->parameter->name);
  }
  if (handle != nullptr && handle->parameter != nullptr &&
      handle->parameter->local_shape != shape_of(handle->parameter->declaration)) {
    refuse("a strategy has split {}, but the model uses it outside linear; leave it whole",
           handle->parameter->name);
  }
  return value;
}

at::Tensor in_main_memory(const rt_tensor* handle, const char* what) {
  const at::Tensor& value = required(handle, what);
  const bool current = handle->origin.defined() && value._version() == handle->origin_version;
  return current ? handle->origin : to_main_memory(value);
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

void add_tensor_functions(rt_host& host) {
  host.tensor_retain = [](rt_tensor* tensor) { ++tensor->references; };
  host.tensor_release = release;
  host.tensor_describe = [](const rt_tensor* tensor, rt_array* out) {
    *out = describe(tensor->value);
  };
  host.tensor_create = [](const rt_array* array, rt_tensor** out) {
    return guard([&] {
      if (array->data == nullptr) {
        *out = wrap(at::empty(sizes_of(*array), device().options(from_abi(array->dtype))));
        return;
      }
      const at::Tensor origin = copy_of(*array);
      *out = wrap(to_device(origin), origin);
    });
  };
  host.tensor_memory = [](rt_tensor* tensor, rt_memory* out) {
    return guard([&] {
      const at::Tensor& value = with_memory(*tensor);
      fill(out, {.data = value.data_ptr(),
                 .strides = value.strides().data(),
                 .device = value.is_cpu() ? RT_MAIN_MEMORY : value.device().index()});
    });
  };
  host.tensor_to_dlpack = [](rt_tensor* tensor, DLManagedTensorVersioned** out) {
    return guard([&] { *out = at::toDLPackVersioned(with_memory(*tensor).detach()); });
  };
  host.cuda_stream = [] { return device().place.is_cuda() ? cuda::current_stream() : nullptr; };
  host.tensor_alias = [](rt_tensor* base, int64_t offset, const int64_t* shape, int32_t ndim,
                         rt_tensor** out) {
    return guard([&] {
      *out =
          wrap(alias(required(base, "the base"), offset, sizes_of({.ndim = ndim, .shape = shape})));
    });
  };
  host.tensor_set_allocated = [](rt_tensor* base, int32_t allocated) {
    return guard([&] { set_allocated(required(base, "the base"), allocated != 0); });
  };
  host.tensor_borrow_memory = [](rt_tensor* base, rt_tensor* lender) {
    return guard(
        [&] { borrow_memory(required(base, "the base"), required(lender, "the lender")); });
  };
  host.tensor_create_in_main_memory = [](int64_t count, rt_dtype dtype, int32_t pinned,
                                         rt_tensor** out) {
    return guard([&] { *out = wrap(zeros_in_main_memory(count, from_abi(dtype), pinned != 0)); });
  };
  host.tensor_copy = [](rt_tensor* target, rt_tensor* source, rt_work** out) {
    return guard([&] {
      *out =
          new rt_work(start_copy(required(target, "the target"), required(source, "the source")));
    });
  };
  host.tensor_to_main_memory = [](rt_tensor* tensor, rt_tensor** out) {
    return guard([&] {
      *out = wrap(in_main_memory(tensor, "the copy").detach().clone(at::MemoryFormat::Contiguous));
    });
  };
  host.tensor_parameter_index = [](const rt_tensor* tensor) {
    return tensor != nullptr && tensor->parameter != nullptr ? tensor->parameter->index : -1;
  };
}

}  // namespace runtime
