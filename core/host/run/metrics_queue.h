// Each step's numbers, from the device to the reporter. On a GPU they are read one step late, so
// that its queue never runs dry.
#pragma once

#include <deque>

#include "engine/train_step.h"
#include "run/job.h"
#include "telemetry/reporter.h"

namespace runtime {

// It outranks every signal.
constexpr int kDeferredFailure = 1000;

// What a rank asks for. It travels with the step's numbers, so all ranks hear it at the same step.
struct Requests {
  int stop = 0;  // a signal, or kDeferredFailure
  bool save = false;
};

class MetricsQueue {
 public:
  // Only rank 0 has a reporter. The samples that steps skip are added to `run`.
  MetricsQueue(Job& job, TrainStep& train_step, Manifest& run, Reporter* reporter)
      : job_(job), train_step_(train_step), run_(run), reporter_(reporter) {}

  // `metrics` has what the host knows of the step.
  void add(const StepMetrics& metrics, const StepNumbers& numbers, Requests own);
  // Both report steps, and add those steps' requests to `requests`.
  void collect_arrived(Requests& requests);
  void collect_all(Requests& requests);

 private:
  struct Pending {
    StepMetrics metrics;
    int64_t epochs;  // begun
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
