// Builds an index on all cores.
#pragma once

#include <deque>
#include <functional>
#include <future>

namespace rt::records {

// Lets the calling thread, which the plugin must have started, run on the cores of all the node's
// ranks. They are idle while they wait for an index. Returns their number.
int use_all_cores();

// Runs tasks on their own threads, and consumes their results on the caller's, in the order added.
template <typename Result>
class InOrder {
 public:
  // Tasks that mostly wait for storage need a `least_running` above the number of cores.
  explicit InOrder(std::function<void(Result)> consume, int least_running = 1)
      : consume_(std::move(consume)),
        most_running_(
            std::max(least_running, std::async(std::launch::async, use_all_cores).get())) {}

  template <typename Task>
  void add(Task task) {
    running_.push_back(std::async(std::launch::async, [task = std::move(task)]() -> Result {
      use_all_cores();
      return task();
    }));
    consume_all_but(most_running_);
  }

  void finish() { consume_all_but(0); }

 private:
  void consume_all_but(size_t count) {
    for (; running_.size() > count; running_.pop_front()) consume_(running_.front().get());
  }

  std::function<void(Result)> consume_;
  size_t most_running_;
  std::deque<std::future<Result>> running_;
};

}  // namespace rt::records
