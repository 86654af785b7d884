// Plugins refer to tensors through these reference-counted handles.
#pragma once

#include <runtime/abi.h>

#include <atomic>

#include "base/handle.h"
#include "device/device.h"

namespace runtime {
struct Parameter;
}

struct rt_tensor : runtime::Handle<runtime::HandleKind::kTensor> {
  explicit rt_tensor(at::Tensor value, const runtime::Parameter* parameter = nullptr)
      : value(std::move(value)), parameter(parameter) {}

  // Address reuse is delayed, so that a released handle does not immediately name another tensor.
  static void* operator new(size_t bytes);
  static void operator delete(void* memory);

  at::Tensor value;
  // A parameter's handle sets this, so that layers can find its gradient buffer.
  const runtime::Parameter* parameter;
  // Keeps the CPU tensor that `value` was copied from. It is valid until `value` changes.
  at::Tensor origin;
  int64_t origin_version = 0;
  std::atomic<int32_t> references = 1;
};

namespace runtime {

// Returns an owned handle, or null for an undefined tensor.
rt_tensor* wrap(at::Tensor tensor);
rt_tensor* wrap(at::Tensor on_device, at::Tensor origin);
void release(rt_tensor* handle);
using OwnedTensor = std::unique_ptr<rt_tensor, void (*)(rt_tensor*)>;
// Releases an owned handle, which may be null, and returns its tensor.
at::Tensor take(rt_tensor* handle);

// These check that the handle is alive.
const at::Tensor& required(const rt_tensor* handle, const char* what);
at::Tensor optional(const rt_tensor* handle);
// Returns the values on the CPU. It waits for the device only if the handle has no valid origin.
at::Tensor in_main_memory(const rt_tensor* handle, const char* what);

at::IntArrayRef sizes_of(const rt_array& array);
at::Tensor copy_of(const rt_array& array);
rt_array describe(const at::Tensor& tensor);

}  // namespace runtime
