// The parent of a host's ranks. They die with it, and it kills those that are left when it ends.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <functional>
#include <map>

#include "base/error.h"
#include "base/signals.h"

namespace runtime {

class Supervisor {
 public:
  Supervisor();
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  ~Supervisor();

  // Forks.
  void start(int rank, const std::function<void()>& body);
  // In a rank, on any thread: exits, and leaves `error` for the parent to throw.
  [[noreturn]] void end_rank(const Error& error);

  // Passes stop signals on to the ranks until all have ended. Throws the first failure.
  void wait();
  bool was_asked_to_stop() const { return stop_signal_ != 0; }

 private:
  struct FirstFailure;

  void pass_on(int signal);
  // Throws if a rank ended without saying why.
  void reap();

  FirstFailure* failure_;  // shared with the ranks
  sigset_t signals_{}, earlier_signals_{};
  std::map<pid_t, int> running_;
  int stop_signal_ = 0;
  InterruptCounter interrupts_;
};

}  // namespace runtime
