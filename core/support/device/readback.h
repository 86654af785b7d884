#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <span>

#include "device/device.h"
#include "device/event.h"

namespace runtime {

// Copies fp64 values from the device asynchronously, so that reading them does not stall it.
class Readback {
 public:
  explicit Readback(const at::Tensor& numbers)
      : numbers_(!numbers.is_cuda()
                     ? to_main_memory(numbers)
                     : at::empty(numbers.sizes(), at::dtype(at::kDouble).pinned_memory(true))
                           .copy_(numbers, /*non_blocking=*/true)) {}

  std::span<const double> wait() const {
    copied_.wait();
    return {numbers_.const_data_ptr<double>(), static_cast<size_t>(numbers_.numel())};
  }

 private:
  at::Tensor numbers_;
  DeviceEvent copied_;  // recorded after the copy is queued
};

}  // namespace runtime
