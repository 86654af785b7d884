// Copies between main memory and the GPU run on side streams, to overlap with compute. On the CPU
// they are plain copies.
#pragma once

#include <ATen/core/Tensor.h>

#include "device/work.h"

namespace runtime {

enum class SideStream : uint8_t { kBatches, kToDevice, kFromDevice };

// Calls `start` on that side stream, which first waits for the work queued so far. The tensors that
// it uses must keep their memory until the wait.
Work start_on_side_stream(SideStream stream, const std::function<Work()>& start);

// Starts a copy between contiguous tensors of the same dtype and size.
[[nodiscard]] Work start_copy(const at::Tensor& target, const at::Tensor& source);

// Works like to_device, but the copy does not wait for the work queued so far.
at::Tensor to_device_ahead(const at::Tensor& tensor);

// Allocates zeros in main memory. In a run on a GPU, the memory is pinned until it is freed.
at::Tensor pinned_zeros(int64_t count, c10::ScalarType type);

}  // namespace runtime
