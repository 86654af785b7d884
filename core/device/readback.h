#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <optional>
#include <span>

namespace runtime {

// fp64 numbers on their way from the device, so that reading them need not stall it.
class Readback {
 public:
  explicit Readback(const at::Tensor& numbers) : numbers_(numbers) {
    if (numbers.is_cpu()) return;
    numbers_ = at::empty(numbers.sizes(), at::dtype(at::kDouble).pinned_memory(true));
    numbers_.copy_(numbers, /*non_blocking=*/true);
    const c10::DeviceType type = numbers.device().type();
    copied_.emplace(type).record(c10::impl::VirtualGuardImpl(type).getStream(numbers.device()));
  }

  bool ready() const { return !copied_ || copied_->query(); }

  std::span<const double> wait() const {
    if (copied_) copied_->synchronize();
    return {numbers_.const_data_ptr<double>(), static_cast<size_t>(numbers_.numel())};
  }

 private:
  at::Tensor numbers_;
  std::optional<c10::Event> copied_;
};

}  // namespace runtime
