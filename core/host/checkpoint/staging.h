// Main memory that holds a copy of the state while a thread writes it. It is kept between saves,
// since fresh pages would cost more than the copy, and pinned on a GPU's host.
#pragma once

#include <future>
#include <span>

#include "device/device.h"

namespace runtime {

class Staging {
 public:
  // For as many of the last `tensors` as fit in `limit` bytes. The pages are touched, or pinned, on
  // another thread.
  Staging(const Tensors& tensors, int64_t limit);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  // Starts to copy as many of the last `tensors` as fit, and returns those copies. They are whole
  // once the device has got through its queue.
  Tensors copy_last(const Tensors& tensors);

 private:
  at::Tensor memory_;
  std::shared_future<void> prepared_;
  bool is_pinned_ = false;
};

}  // namespace runtime
