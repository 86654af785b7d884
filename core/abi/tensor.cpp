#include "abi/tensor.h"

#include <ATen/DLConvertor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "abi/tables.h"
#include "comm/transfer.h"
#include "device/cuda.h"
#include "device/dtype.h"
#include "device/storage.h"
#include "layers/differentiable.h"
#include "model/parameter.h"

namespace runtime {
namespace {

at::IntArrayRef sizes_of(const rt_array& array) {
  return {span_of(array.shape, array.rank).data(), static_cast<size_t>(array.rank)};
}

// Calls one direction of a plugin's function, on detached tensors.
Tensors call(rt_error* (*direction)(void*, rt_tensor* const*, rt_tensor**), void* state,
             const Tensors& arguments, int32_t result_count) {
  std::vector<rt_tensor*> given, results(result_count);
  for (const at::Tensor& argument : arguments) {
    given.push_back(argument.defined() ? wrap(argument.detach()) : nullptr);
  }
  const std::unique_ptr<rt_error> error(direction(state, given.data(), results.data()));
  std::ranges::for_each(given, release);
  if (error) throw Error(error->code, error->message);
  // Detached, or a result that the state keeps would own the graph that owns the state.
  Tensors tensors;
  for (rt_tensor* result : results)
    tensors.push_back(result != nullptr ? take(result).detach() : at::Tensor());
  return tensors;
}

void apply_function(const rt_function& function, rt_tensor* const* handles, rt_tensor** out) {
  const std::shared_ptr<void> state(function.state, [destroy = function.destroy](void* pointer) {
    if (destroy != nullptr) destroy(pointer);
  });
  if (function.forward == nullptr || function.backward == nullptr) {
    fail("a function needs forward and backward");
  }
  Tensors inputs;
  for (const rt_tensor* handle : span_of(handles, function.input_count)) {
    inputs.push_back(for_any_operator(handle));
  }
  const auto record = function.collective != 0 ? differentiable_collective : differentiable;
  const Tensors outputs = record(
      inputs,
      [&] {
        Tensors results = call(function.forward, state.get(), inputs, function.output_count);
        if (!std::ranges::all_of(results, &at::Tensor::defined))
          fail("a function left an output null");
        return ForwardResult{std::move(results)};
      },
      [function, state](const Tensors& /*saved*/, const Tensors& gradients) {
        return call(function.backward, state.get(), gradients, function.input_count);
      });
  std::ranges::transform(outputs, out, [](const at::Tensor& output) { return wrap(output); });
}

}  // namespace

rt_tensor* wrap(at::Tensor tensor) {
  return tensor.defined() ? new rt_tensor{std::move(tensor)} : nullptr;
}

rt_tensor* wrap(at::Tensor on_device, at::Tensor origin) {
  const int64_t version = on_device._version();
  return new rt_tensor{std::move(on_device), nullptr, std::move(origin), version};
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
  return handle->value;
}

at::Tensor optional(const rt_tensor* handle) {
  return handle != nullptr ? handle->value : at::Tensor();
}

at::Tensor for_any_operator(const rt_tensor* handle) {
  // Refused under every layout, so that a model that runs on one rank also runs split.
  if (handle != nullptr && handle->parameter != nullptr &&
      handle->parameter->declaration.segment_count > 0) {
    fail(
        "{} has an axis that strategies may split, so only embedding, linear and "
        "linear_cross_entropy accept it",
        handle->parameter->name);
  }
  if (handle != nullptr && handle->parameter != nullptr &&
      handle->parameter->local_shape != shape_of(handle->parameter->declaration)) {
    refuse("a strategy has split {}, but the model uses it outside linear; leave it whole",
           handle->parameter->name);
  }
  return optional(handle);
}

at::Tensor in_main_memory(const rt_tensor* handle, const char* what) {
  const at::Tensor& value = required(handle, what);
  const bool current = handle->origin.defined() && value._version() == handle->origin_version;
  return current ? handle->origin : value.cpu();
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
  host.tensor_to_dlpack = [](rt_tensor* tensor, DLManagedTensorVersioned** out) {
    return guard([&] { *out = at::toDLPackVersioned(required(tensor, "DLPack").detach()); });
  };
  host.current_stream = [] { return device().place.is_cuda() ? cuda::current_stream() : nullptr; };
  host.tensor_alias = [](rt_tensor* base, int64_t offset, const int64_t* shape, int32_t rank,
                         rt_tensor** out) {
    return guard([&] {
      *out =
          wrap(alias(required(base, "the base"), offset, sizes_of({.rank = rank, .shape = shape})));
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
    return guard([&] {
      *out = wrap(pinned != 0 ? pinned_zeros(count, from_abi(dtype))
                              : at::zeros({count}, from_abi(dtype)));
    });
  };
  host.tensor_copy = [](rt_tensor* target, rt_tensor* source, rt_work** out) {
    return guard([&] {
      *out = new Work(start_copy(required(target, "the target"), required(source, "the source")));
    });
  };
  host.tensor_to_main_memory = [](rt_tensor* tensor, rt_tensor** out) {
    return guard([&] {
      *out = wrap(in_main_memory(tensor, "the copy").detach().clone(at::MemoryFormat::Contiguous));
    });
  };
  host.tensor_parameter = [](const rt_tensor* tensor) {
    return tensor != nullptr && tensor->parameter != nullptr ? tensor->parameter->index : -1;
  };
  host.function_apply = [](const rt_function* function, rt_tensor* const* inputs, rt_tensor** out) {
    return guard([&] { apply_function(widen(function), inputs, out); });
  };
}

}  // namespace runtime
