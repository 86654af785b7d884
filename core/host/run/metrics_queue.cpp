#include "run/metrics_queue.h"

#include "base/deferred_failure.h"

namespace runtime {
namespace {

enum Maximum : uint8_t {
  kMemory,
  kTensorMemory,
  kReserved,
  kRetries,
  kStop,
  kSave,
  kSaveSeconds,
  kDataSeconds
};

}  // namespace

void MetricsQueue::add(const StepMetrics& metrics, const StepNumbers& numbers, Requests own) {
  const PeakMemory peak = peak_memory();
  const at::Tensor maxima = to_device(
      host_tensor(std::vector{static_cast<double>(peak.total), static_cast<double>(peak.tensors),
                              static_cast<double>(peak.reserved), static_cast<double>(peak.retries),
                              static_cast<double>(own.stop), own.save ? 1.0 : 0.0,
                              metrics.save_seconds, metrics.data_seconds}));
  job_.layout.communicator().along(kAllAxes).all_reduce(maxima, RT_MAX).wait();
  std::vector<int64_t> epochs;
  for (const DataSource& source : job_.training)
    epochs.push_back(run_.data.at(source.name()).cursor.epoch + 1);
  pending_.push_back({metrics, epochs, StepReadback(numbers), Readback(maxima), last_ended_});
  last_ended_ = pending_.back().ended;
}

void MetricsQueue::collect_arrived(Requests& requests) {
  if (job_.device.place.is_cpu()) collect_all(requests);
  while (pending_.size() > 1) collect_oldest(requests);
}

void MetricsQueue::collect_all(Requests& requests) {
  while (!pending_.empty()) collect_oldest(requests);
  train_step_.settle();
}

void MetricsQueue::collect_oldest(Requests& requests) {
  const Pending& step = pending_.front();
  const std::span<const double> maxima = step.maxima.wait();
  StepMetrics metrics = step.metrics;
  metrics.skipped_samples = run_.skipped_samples;
  step.numbers.fill(job_.model, metrics);
  // All ranks have the same count, so they all stop without communicating.
  if (std::exchange(run_.skipped_samples, metrics.skipped_samples) < metrics.skipped_samples &&
      !attempt_or_defer(
          [&] { check_skipped(job_.training, metrics.skipped_samples, step.epochs); }))
    requests.stop = kDeferredFailure;
  metrics.seconds = step.ended.seconds_since(step.began);
  if (const std::optional<double> peak = job_.device.peak_flops)
    metrics.mfu = metrics.flops / metrics.seconds / (*peak * job_.world.size);
  metrics.save_seconds = maxima[kSaveSeconds];
  metrics.data_seconds = maxima[kDataSeconds];
  metrics.peak_memory_bytes = static_cast<int64_t>(maxima[kMemory]);
  metrics.peak_tensor_bytes = static_cast<int64_t>(maxima[kTensorMemory]);
  metrics.peak_reserved_bytes = static_cast<int64_t>(maxima[kReserved]);
  metrics.allocator_retries = static_cast<int64_t>(maxima[kRetries]);
  requests.stop = std::max(requests.stop, static_cast<int>(maxima[kStop]));
  requests.save = requests.save || maxima[kSave] != 0;
  if (reporter_ != nullptr) reporter_->report(metrics);
  pending_.pop_front();
}

}  // namespace runtime
