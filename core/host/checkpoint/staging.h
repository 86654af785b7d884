// Holds a copy of the state in CPU memory while a thread writes it. The memory is reused, since
// page faults would cost more than the copy. It is pinned when training on a GPU.
#pragma once

#include <future>
#include <span>

#include "device/device.h"

namespace runtime {

class Staging {
 public:
  // Allocates room for as many of the last `tensors` as fit in `limit` bytes. Another thread
  // touches or pins the pages.
  Staging(const Tensors& tensors, int64_t limit);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  // Starts to copy as many of the last `tensors` as fit, and returns the copies. They are complete
  // once the device has finished its queued work.
  Tensors copy_last(const Tensors& tensors);

 private:
  at::Tensor memory_;
  std::shared_future<void> prepared_;
  bool is_pinned_ = false;
};

}  // namespace runtime
