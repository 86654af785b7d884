#pragma once

#include <chrono>
#include <memory>

namespace c10 {
struct Event;
}

namespace runtime {

// Marks the point at which the device finishes the work queued so far. On a CPU that is immediate.
class DeviceEvent {
 public:
  DeviceEvent();
  // Records the event again, which also affects its copies. That is cheaper than creating an event.
  void renew();

  bool is_on_device() const { return event_ != nullptr; }
  // Any thread may call these two.
  bool has_passed() const;
  void wait() const;
  // Waits for both events, and returns the time between them.
  double seconds_since(const DeviceEvent& earlier) const;

 private:
  std::chrono::steady_clock::time_point cpu_time_;
  std::shared_ptr<c10::Event> event_;
};

}  // namespace runtime
