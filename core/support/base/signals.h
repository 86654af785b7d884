// Handles stop signals. A signal only sets a flag, which the ranks agree on between steps.
#pragma once

#include <atomic>
#include <csignal>
#include <cstdint>
#include <vector>

namespace runtime {

// Returns the signals with which users, terminals and schedulers end a job. Under nohup, SIGHUP is
// left out.
const std::vector<int>& stop_signals();

// Distinguishes a second Ctrl-C from one that is delivered twice, as when `timeout` signals both
// the process and its group. It is safe to use in a signal handler.
class InterruptCounter {
 public:
  bool is_repeat();

 private:
  std::atomic<int64_t> first_milliseconds_ = 0;
};

// Makes stop signals only set the flag. With `announces`, the first one prints a notice. A second
// Ctrl-C ends the process at once, unless our launcher handles that. SIGPIPE is ignored, since a
// signal to a shell pipeline also ends the process that reads the log.
void catch_stop_signals(bool announces, bool has_own_launcher);
// Returns the latest stop signal, or 0 if there was none.
int caught_stop_signal();
// Makes stop signals end the process again.
void restore_stop_signals();

}  // namespace runtime
