// Between tensors on the simulated GPU and the CPU tensors that compute for them.
#pragma once

#include <ATen/core/Tensor.h>

#include "history.h"

namespace runtime::sim {

// Such as "Float[3, 4] on cuda:0".
std::string describe(const at::Tensor& tensor);

// From the first element to the end of the last.
int64_t extent_in_bytes(const at::Tensor& tensor);
// Checks the use against the rules on streams and on freed memory, and notes it.
void use_tensor(const at::Tensor& tensor, const Use& use);

// The same bytes as a CPU storage or tensor, which keeps nothing alive.
c10::Storage host_storage(const c10::Storage& storage);
at::Tensor host_view(const at::Tensor& tensor, const c10::Storage& on_host);
at::Tensor host_view(const at::Tensor& tensor);

// A new tensor on the device with the values and strides of an operator's result.
at::Tensor device_copy(const at::Tensor& result, std::string_view writer);

}  // namespace runtime::sim
