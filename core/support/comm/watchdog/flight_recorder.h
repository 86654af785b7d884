// Records what this rank is doing and waiting for, and its latest collectives. The training thread
// writes it, and the watchdog reads it to explain a hang.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "device/event.h"

namespace runtime {

class FlightRecorder {
 public:
  struct Wait {
    std::string what;
    double seconds;
  };
  struct Snapshot {
    bool is_starting;
    std::string place;                // "step 7, the forward pass of X"
    std::optional<Wait> oldest_wait;  // the oldest one still open
    const char* alarm = nullptr;
  };

  void set_step(int64_t step);
  // Start-up ends with the first unit.
  void enter_unit(const char* pass, const char* unit);
  void set_activity(std::string activity);

  // Records the start of an operation, and returns the line that describes it.
  std::string begin(const std::string& operation);
  // Records a wait while `blocking` runs. On a GPU, with `includes_device`, the wait lasts until
  // the current stream has reached this point too.
  void wait(const std::string& line, const std::function<void()>& blocking,
            bool includes_device = true);

  // Adds a check for failures that no call reports. Each snapshot calls `alarm`, which returns the
  // cause or null.
  void add_alarm(std::function<const char*()> alarm);

  // Ends each wait once the device has passed it, until a stop is requested. This needs a separate
  // thread, since a CUDA call can hang and snapshots must keep working.
  void poll_device(const std::stop_token& stop);

  // Excludes `time` from the duration of every open wait.
  void extend_open_waits(std::chrono::steady_clock::duration time);
  Snapshot snapshot();
  // Returns the latest operations, oldest first.
  std::vector<std::string> recent();

 private:
  struct OpenWait {
    std::string line;
    std::chrono::steady_clock::time_point began;
    std::optional<DeviceEvent> end;  // set while only the device is still waiting
    bool has_ended = false;
  };

  std::string place() const;
  void forget_ended_waits();

  std::mutex mutex_;
  int64_t step_ = 0;
  bool is_starting_ = true;
  std::string activity_ = "start-up";
  std::deque<std::string> recent_;
  std::deque<OpenWait> waits_;
  bool polls_device_ = false;
  std::vector<DeviceEvent> spare_events_;  // destroying a CUDA event can hang too
  std::vector<std::function<const char*()>> alarms_;
};

}  // namespace runtime
