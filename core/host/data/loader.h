#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>

#include "comm/mesh.h"
#include "data/planner.h"
#include "model/model.h"
#include "model/sample.h"

namespace runtime {

// A Batch is this rank's share of one global batch.
struct Batch {
  std::vector<MicroBatch> micro_batches;
  int64_t global_samples = 0;  // 0 past the end of the data
  int64_t end_position = 0;
  Counts counts;                      // of this share
  std::vector<DataCursor> cursors{};  // of each dataset, after this batch
};

// Prepares batches ahead of the training loop, on worker threads.
class Loader {
 public:
  struct Source {
    BatchPlanner planner;
    DataOrder order;
    RandomKey key;  // A sample's random numbers come from the child key at its position.
    int64_t workers;
  };

  Loader(Source source, const Model& model, const Mesh& mesh);
  ~Loader();

  // Returns the next batch, or throws the error that reading it raised.
  Batch next();

 private:
  void work();
  void read_share(const PlannedSamples& global_batch, Batch& batch) const;

  Source source_;
  const Model& model_;
  int share_, shares_;

  // Planning may wait for streamed data, which must not keep the training thread from the queue.
  std::mutex planning_mutex_;
  std::exception_ptr planning_failure_;  // The order is unusable after it.

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::future<Batch>> queue_;
  bool stopping_ = false;
  std::vector<std::jthread> workers_;
};

}  // namespace runtime
