// Passes each step's metrics from the device to the reporter. On a GPU they are read one step late,
// so that the GPU never waits for the CPU.
#pragma once

#include <deque>

#include "engine/train_step.h"
#include "run/job.h"
#include "telemetry/reporter.h"

namespace runtime {

// This reason to stop takes priority over every signal number.
constexpr int kDeferredFailure = 1000;

// Requests are all-reduced with the step's metrics, so all ranks act on them at the same step.
struct Requests {
  int stop = 0;  // a signal, or kDeferredFailure
  bool save = false;
};

class MetricsQueue {
 public:
  // Only rank 0 has a reporter. Skipped samples are counted in `run`.
  MetricsQueue(Job& job, TrainStep& train_step, Manifest& run, Reporter* reporter)
      : job_(job), train_step_(train_step), run_(run), reporter_(reporter) {}

  // `metrics` has the values that are already known on the CPU.
  void add(const StepMetrics& metrics, const StepNumbers& numbers, Requests own);
  // Both report queued steps, and merge those steps' requests into `requests`.
  void collect_arrived(Requests& requests);
  void collect_all(Requests& requests);

 private:
  struct Pending {
    StepMetrics metrics;
    std::vector<int64_t> epochs;  // of each dataset, including the current one
    StepReadback numbers;
    Readback maxima;
    DeviceEvent began, ended;
  };

  void collect_oldest(Requests& requests);

  Job& job_;
  TrainStep& train_step_;
  Manifest& run_;
  Reporter* reporter_;
  std::deque<Pending> pending_;
  DeviceEvent last_ended_;
};

}  // namespace runtime
