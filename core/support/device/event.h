#pragma once

#include <chrono>
#include <memory>

namespace c10 {
struct Event;
}

namespace runtime {

// When the device gets through the work queued so far. On a CPU that is now.
class DeviceEvent {
 public:
  DeviceEvent();
  // Becomes the present moment, in its copies too. That is cheaper than making a new one.
  void renew();

  bool is_on_device() const { return event_ != nullptr; }
  // Any thread may call these two.
  bool has_passed() const;
  void wait() const;
  // Waits for both.
  double seconds_since(const DeviceEvent& earlier) const;

 private:
  std::chrono::steady_clock::time_point on_host_;
  std::shared_ptr<c10::Event> event_;
};

}  // namespace runtime
