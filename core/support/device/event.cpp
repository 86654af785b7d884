#include "device/event.h"

#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>

#include "device/device.h"

namespace runtime {

DeviceEvent::DeviceEvent() {
  renew();
}

void DeviceEvent::renew() {
  cpu_time_ = std::chrono::steady_clock::now();
  const c10::Device place = device().place;
  if (!place.is_cuda()) return;
  if (!event_)
    event_ = std::make_shared<c10::Event>(place.type(), c10::EventFlag::BACKEND_DEFAULT);  // timed
  event_->record(c10::impl::VirtualGuardImpl(place.type()).getStream(place));
}

bool DeviceEvent::has_passed() const {
  if (!event_) return true;
  const c10::DeviceGuard guard(event_->device());  // keeps other threads from initialising GPU 0
  return event_->query();
}

void DeviceEvent::wait() const {
  if (!event_) return;
  const c10::DeviceGuard guard(event_->device());
  event_->synchronize();
}

double DeviceEvent::seconds_since(const DeviceEvent& earlier) const {
  if (!event_) return std::chrono::duration<double>(cpu_time_ - earlier.cpu_time_).count();
  wait();
  return earlier.event_->elapsedTime(*event_) / 1000;
}

}  // namespace runtime
