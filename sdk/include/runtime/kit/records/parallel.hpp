// Builds an index on all cores.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <future>
#include <utility>
#include <vector>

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

// Does the same for items that are too small for a task each, by grouping them into batches.
template <typename Item, typename Result>
class InBatches {
 public:
  // `work` runs on any thread. A batch ends at 256 items, or once they hold `batch_bytes`.
  InBatches(std::function<Result(const Item&)> work,
            std::function<void(std::vector<Result>)> consume, int64_t batch_bytes,
            int least_running = 1)
      : work_(std::move(work)),
        batch_bytes_(batch_bytes),
        tasks_(std::move(consume), least_running) {}

  void add(Item item, int64_t bytes) {
    items_.push_back(std::move(item));
    bytes_ += bytes;
    if (items_.size() == kBatchItems || bytes_ >= batch_bytes_) start_batch();
  }

  void finish() {
    start_batch();
    tasks_.finish();
  }

 private:
  static constexpr size_t kBatchItems = 256;

  void start_batch() {
    bytes_ = 0;
    tasks_.add([this, items = std::exchange(items_, {})] {
      std::vector<Result> results;
      results.reserve(items.size());
      for (const Item& item : items) results.push_back(work_(item));
      return results;
    });
  }

  std::function<Result(const Item&)> work_;
  int64_t batch_bytes_, bytes_ = 0;
  std::vector<Item> items_;
  InOrder<std::vector<Result>> tasks_;  // It comes last, since its threads use `work_`.
};

}  // namespace rt::records
