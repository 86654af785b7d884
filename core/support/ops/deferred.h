// Work that a backward pass may put off, since only the optimizer needs its results.
#pragma once

#include <deque>
#include <functional>
#include <memory>

namespace runtime {

class DeferredWork {
 public:
  // Until the result goes out of scope, run_or_defer adds to this queue. With `may_run_early`,
  // run_deferred empties it.
  [[nodiscard]] std::shared_ptr<void> collect(bool may_run_early);
  // Runs the work in the order it was added, without autograd.
  void run();

 private:
  friend void run_or_defer(std::function<void()> work);
  friend void run_deferred();

  std::deque<std::function<void()>> queue_;
  bool may_run_early_ = false;
};

void run_or_defer(std::function<void()> work);
void run_deferred();

}  // namespace runtime
