// Requests to stop. A signal only sets a flag, which the ranks agree on between steps.
#pragma once

#include <atomic>
#include <csignal>
#include <cstdint>
#include <vector>

namespace runtime {

// Those by which users, terminals and schedulers end a job. Under nohup, SIGHUP is not one.
const std::vector<int>& stop_signals();

// Tells a second Ctrl-C from one that arrives twice, as when `timeout` signals both the process
// and its group. Safe in a signal handler.
class InterruptCounter {
 public:
  bool is_repeat();

 private:
  std::atomic<int64_t> first_milliseconds_ = 0;
};

// From here on, a stop signal is only noted. `announces` says so on the console. Unless a launcher
// of our own sees to it, a second Ctrl-C ends the process at once. A closed pipe no longer does,
// since a signal to a pipeline also ends the reader of the log.
void catch_stop_signals(bool announces, bool has_own_launcher);
// 0 if there was none.
int caught_stop_signal();
// They end the process again.
void restore_stop_signals();

}  // namespace runtime
