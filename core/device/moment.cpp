#include "device/moment.h"

#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>

#include "device/device.h"

namespace runtime {

Moment::Moment() {
  renew();
}

void Moment::renew() {
  on_host_ = std::chrono::steady_clock::now();
  const c10::Device place = device().place;
  if (!place.is_cuda()) return;
  if (!event_)
    event_ = std::make_shared<c10::Event>(place.type(), c10::EventFlag::BACKEND_DEFAULT);  // timed
  event_->record(c10::impl::VirtualGuardImpl(place.type()).getStream(place));
}

bool Moment::has_passed() const {
  if (!event_) return true;
  const c10::DeviceGuard guard(event_->device());  // or another thread would start up GPU 0
  return event_->query();
}

void Moment::wait() const {
  if (!event_) return;
  const c10::DeviceGuard guard(event_->device());
  event_->synchronize();
}

double Moment::seconds_since(const Moment& earlier) const {
  if (!event_) return std::chrono::duration<double>(on_host_ - earlier.on_host_).count();
  wait();
  return earlier.event_->elapsedTime(*event_) / 1000;
}

}  // namespace runtime
