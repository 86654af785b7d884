#include "plugin/tensor_handle.h"

#include <ATen/DLConvertor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <mutex>

#include "bindings/tables.h"
#include "device/cuda.h"
#include "device/dry.h"
#include "device/dtype.h"
#include "device/side_stream.h"
#include "device/storage.h"
#include "model/parameter.h"

namespace runtime {
namespace {

at::Tensor zeros_in_main_memory(int64_t count, c10::ScalarType type, bool pinned) {
  if (!device().is_dry()) return pinned ? pinned_zeros(count, type) : at::zeros({count}, type);
  const at::Tensor zeros = at::empty({count}, device().options(type));
  return device().is_gpu ? dry::move_to_main_memory(zeros) : zeros;
}

const at::Tensor& with_memory(rt_tensor& handle) {
  if (handle.value.numel() > 0 && handle.value.storage().nbytes() == 0)
    fail("the tensor's storage is freed");
  if (!handle.value.is_meta()) return handle.value;
  // A dry run cannot skip a plugin's kernel, so the kernel runs on zeros.
  if (!handle.origin.defined()) handle.origin = to_main_memory(handle.value);
  return handle.origin;
}

}  // namespace

at::Tensor for_any_operator(const rt_tensor* handle) {
  at::Tensor value = optional(handle);
  // Reject this under every layout, so that a model that runs on one rank also runs when split.
  if (handle != nullptr && handle->parameter != nullptr &&
      handle->parameter->declaration.segment_count > 0) {
    fail("{} has a dimension that strategies may split, so only {} it", handle->parameter->name,
         has_experts(handle->parameter->declaration)
             ? "grouped_linear accepts"
             : "embedding, linear and linear_cross_entropy accept");
  }
  if (handle != nullptr && handle->parameter != nullptr && handle->parameter->is_split()) {
    refuse("a strategy has split {}, but the model uses it outside linear; leave it whole",
           handle->parameter->name);
  }
  return value;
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
