#include "train/tally.h"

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

void Tally::add(const StepMetrics& metrics, const StepNumbers& numbers, Requests own) {
  const PeakMemory peak = peak_memory();
  const at::Tensor maxima = to_device(
      host_tensor(std::vector{static_cast<double>(peak.total), static_cast<double>(peak.tensors),
                              static_cast<double>(peak.reserved), static_cast<double>(peak.retries),
                              static_cast<double>(own.stop), own.save ? 1.0 : 0.0,
                              metrics.save_seconds, metrics.data_seconds}));
  job_.layout.communicator().along(kAllAxes).all_reduce(maxima, RT_MAX).wait();
  const int64_t epochs = (run_.data_position + run_.dataset_size - 1) / run_.dataset_size;
  pending_.push_back({metrics, epochs, StepReadback(numbers), Readback(maxima), last_ended_});
  last_ended_ = pending_.back().ended;
}

void Tally::collect_arrived(Requests& heard) {
  if (device().place.is_cpu()) collect_all(heard);
  while (pending_.size() > 1) collect_oldest(heard);
}

void Tally::collect_all(Requests& heard) {
  while (!pending_.empty()) collect_oldest(heard);
  updater_.settle();
}

void Tally::collect_oldest(Requests& heard) {
  const Pending& step = pending_.front();
  const std::span<const double> maxima = step.maxima.wait();
  StepMetrics metrics = step.metrics;
  metrics.skipped_samples = run_.skipped_samples;
  step.numbers.fill(job_, metrics);
  // All ranks have the same count, so they need not tell each other.
  if (std::exchange(run_.skipped_samples, metrics.skipped_samples) < metrics.skipped_samples &&
      !attempt_or_defer(
          [&] { job_.training_set().check_skipped(metrics.skipped_samples, step.epochs); }))
    heard.stop = kDeferredFailure;
  metrics.seconds = step.ended.seconds_since(step.began);
  if (const std::optional<double> peak = device().peak_flops)
    metrics.mfu = metrics.flops / metrics.seconds / (*peak * job_.world.size);
  metrics.save_seconds = maxima[kSaveSeconds];
  metrics.data_seconds = maxima[kDataSeconds];
  metrics.peak_memory_bytes = static_cast<int64_t>(maxima[kMemory]);
  metrics.peak_tensor_bytes = static_cast<int64_t>(maxima[kTensorMemory]);
  metrics.peak_reserved_bytes = static_cast<int64_t>(maxima[kReserved]);
  metrics.allocator_retries = static_cast<int64_t>(maxima[kRetries]);
  heard.stop = std::max(heard.stop, static_cast<int>(maxima[kStop]));
  heard.save = heard.save || maxima[kSave] != 0;
  if (reporter_ != nullptr) reporter_->report(metrics);
  pending_.pop_front();
}

}  // namespace runtime
