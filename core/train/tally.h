// Each step's numbers, from the device to the reporter. On a GPU they are read one step late, so
// that its queue never runs dry.
#pragma once

#include <deque>

#include "report/reporter.h"
#include "train/updater.h"

namespace runtime {

// It outranks every signal.
constexpr int kDeferredFailure = 1000;

// What a rank asks for. It travels with the step's numbers, so all ranks hear it at the same step.
struct Requests {
  int stop = 0;  // a signal, or kDeferredFailure
  bool save = false;
};

class Tally {
 public:
  // Only rank 0 has a reporter. The samples that steps skip are added to `run`.
  Tally(Job& job, Updater& updater, Manifest& run, Reporter* reporter)
      : job_(job), updater_(updater), run_(run), reporter_(reporter) {}

  // `metrics` has what the host knows of the step.
  void add(const StepMetrics& metrics, const StepNumbers& numbers, Requests own);
  // Both report steps, and add those steps' requests to `heard`.
  void collect_arrived(Requests& heard);
  void collect_all(Requests& heard);

 private:
  struct Pending {
    StepMetrics metrics;
    int64_t epochs;  // begun
    StepReadback numbers;
    Readback maxima;
    Moment began, ended;
  };

  void collect_oldest(Requests& heard);

  Job& job_;
  Updater& updater_;
  Manifest& run_;
  Reporter* reporter_;
  std::deque<Pending> pending_;
  Moment last_ended_;
};

}  // namespace runtime
