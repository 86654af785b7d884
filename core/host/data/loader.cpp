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
    // A batch starts where the previous one ends, so one worker plans at a time.
    std::unique_lock planning(planning_mutex_);
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return stopping_ || std::ssize(queue_) <= source_.workers; });
    if (stopping_) return;
    std::promise<Batch> promise;
    queue_.push_back(promise.get_future());
    changed_.notify_all();
    lock.unlock();
    try {
      if (planning_failure_) std::rethrow_exception(planning_failure_);
      const PlannedSamples global_batch = source_.planner.take_batch(source_.order);
      Batch batch{.global_samples = std::ssize(global_batch),
                  .end_position = source_.order.position(),
                  .counts = Counts(model_.blueprint()),
                  .cursors = source_.order.cursors()};
      planning.unlock();
      read_share(global_batch, batch);
      promise.set_value(std::move(batch));
    } catch (...) {
      if (planning.owns_lock()) planning_failure_ = std::current_exception();
      promise.set_exception(std::current_exception());
    }
  }
}

void Loader::read_share(const PlannedSamples& global_batch, Batch& batch) const {
  for (const PlannedSamples& planned : source_.planner.distribute(global_batch, share_, shares_)) {
    std::vector<Sample> samples;
    std::vector<int64_t> positions;
    for (const PlannedSample& next : planned) {
      std::optional<Sample> sample =
          next.samples->read(next.index, source_.key.child(next.position));
      if (!sample) {
        ++batch.counts.skipped;
        continue;
      }
      model_.count(samples.emplace_back(std::move(*sample)), batch.counts);
      positions.push_back(next.position);
    }
    batch.micro_batches.push_back(pack(model_.blueprint(), samples, std::move(positions)));
  }
}

}  // namespace runtime
