// The Supervisor is the parent process of a node's ranks. They never outlive it.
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

  // Forks a process that runs `body` as this rank.
  void start(int rank, const std::function<void()>& body);
  // Exits the calling rank, and leaves `error` for the parent to throw. Any thread may call it.
  [[noreturn]] void end_rank(const Error& error);

  // Forwards stop signals to the ranks until all have ended. Throws the first failure.
  void wait();
  bool was_asked_to_stop() const { return stop_signal_ != 0; }

 private:
  struct FirstFailure;

  void pass_on(int signal);
  // Collects the ranks that have exited. Throws if one failed without leaving an error.
  void reap();

  FirstFailure* failure_;  // shared with the ranks
  sigset_t signals_{}, earlier_signals_{};
  std::map<pid_t, int> running_;
  int stop_signal_ = 0;
  InterruptCounter interrupts_;
};

}  // namespace runtime
