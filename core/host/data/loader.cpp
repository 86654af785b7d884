#include "data/loader.h"

#include <ATen/Parallel.h>
#include <c10/core/DeviceGuard.h>
#include <sched.h>

#include "device/device.h"
#include "device/span.h"

namespace runtime {

Loader::Loader(Source source, const Model& model, const Mesh& mesh)
    : source_(std::move(source)),
      model_(model),
      share_(mesh.index(kSampleAxes)),
      shares_(mesh.size(kSampleAxes)) {
  for (int64_t i = 0; i < source_.workers; ++i) workers_.emplace_back([this] { work(); });
}

Loader::~Loader() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

Batch Loader::next() {
  const Span span("wait for data");
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !queue_.empty(); });
  std::future<Batch> batch = std::move(queue_.front());
  queue_.pop_front();
  changed_.notify_all();
  lock.unlock();
  return batch.get();
}

void Loader::work() {
  at::init_num_threads();
  // A worker that shares a core with the training thread must not preempt it on waking.
  const sched_param no_priority{};
  sched_setscheduler(0, SCHED_BATCH, &no_priority);
  // Without the guard, pinning memory would initialise GPU 0.
  const c10::DeviceGuard guard(device().place);
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return stopping_ || std::ssize(queue_) <= source_.workers; });
    if (stopping_) return;
    std::promise<Batch> promise;
    queue_.push_back(promise.get_future());
    changed_.notify_all();
    try {
      // A batch starts where the previous one ends, so planning holds the lock.
      const int64_t position = position_;
      const PlannedSamples global_batch = source_.planner.batch_at(position);
      position_ += std::ssize(global_batch);
      lock.unlock();
      promise.set_value(build(global_batch, position));
    } catch (...) {
      promise.set_exception(std::current_exception());
    }
  }
}

Batch Loader::build(const PlannedSamples& global_batch, int64_t position) const {
  Batch batch{.global_samples = std::ssize(global_batch),
              .end_position = position + std::ssize(global_batch),
              .counts = Counts(model_.blueprint())};
  for (const PlannedSamples& planned : source_.planner.distribute(global_batch, share_, shares_)) {
    std::vector<Sample> samples;
    std::vector<int64_t> positions;
    for (const PlannedSample& next : planned) {
      std::optional<Sample> sample =
          source_.dataset.read(next.index, source_.key.child(next.position));
      if (!sample) {
        ++batch.counts.skipped;
        continue;
      }
      model_.count(samples.emplace_back(std::move(*sample)), batch.counts);
      positions.push_back(next.position);
    }
    batch.micro_batches.push_back(pack(model_.blueprint(), samples, std::move(positions)));
  }
  return batch;
}

}  // namespace runtime
