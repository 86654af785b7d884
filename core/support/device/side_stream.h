// Copies between main memory and the GPU that overlap its compute, on streams of their own. On the
// CPU they are plain copies.
#pragma once

#include <ATen/core/Tensor.h>

#include "device/work.h"

namespace runtime {

enum class SideStream : uint8_t { kBatches, kToDevice, kFromDevice };

// Calls `start` with that lane's stream current, behind the work queued so far. The tensors that it
// uses must keep their memory until the wait.
Work start_on_side_stream(SideStream lane, const std::function<Work()>& start);

// Between dense tensors of one type and size.
[[nodiscard]] Work start_copy(const at::Tensor& target, const at::Tensor& source);

// Like to_device, but the copy does not queue behind the work so far.
at::Tensor to_device_ahead(const at::Tensor& tensor);

// Zeros in main memory. On a GPU's host, their pages are pinned for as long as they last.
at::Tensor pinned_zeros(int64_t count, c10::ScalarType type);

}  // namespace runtime
