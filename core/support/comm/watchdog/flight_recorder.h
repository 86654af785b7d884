// What this rank is doing and waiting for, and its latest collectives. The training thread writes
// it, and the watch reads it to explain a hang.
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
    std::optional<Wait> oldest_wait;  // that has not ended
    const char* alarm = nullptr;
  };

  void set_step(int64_t step);
  // Start-up ends with the first unit.
  void enter_unit(const char* pass, const char* unit);
  void set_activity(std::string activity);

  // Notes that an operation starts here, and returns its line of the journal.
  std::string begin(const std::string& operation);
  // Records a wait while `blocking` runs. On a GPU, with `includes_device`, the wait lasts until
  // the current stream has reached this point too.
  void wait(const std::string& line, const std::function<void()>& blocking, bool includes_device = true);

  // For failures that no call reports. Snapshots call it, and it gives the cause or null.
  void add_alarm(std::function<const char*()> alarm);

  // Ends each wait once the device has got past it, until asked to stop. This needs a thread of its
  // own: a call of CUDA can hang, and snapshots must go on meanwhile.
  void follow_device(const std::stop_token& stop);

  // This much time does not count towards the open waits.
  void excuse(std::chrono::steady_clock::duration time);
  Snapshot snapshot();
  // Oldest first.
  std::vector<std::string> recent();

 private:
  struct OpenWait {
    std::string line;
    std::chrono::steady_clock::time_point began;
    std::optional<DeviceEvent> end;  // set once the thread has gone on, until the device has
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
  bool follows_device_ = false;
  std::vector<DeviceEvent> spare_events_;  // destroying a CUDA event can hang too
  std::vector<std::function<const char*()>> alarms_;
};

}  // namespace runtime
