#pragma once

#include <chrono>
#include <deque>

#include "device/readback.h"
#include "report/reporter.h"
#include "train/schedule.h"
#include "train/updater.h"

namespace runtime {

// The training loop of one rank.
class Trainer {
 public:
  // Checks all that can be checked before any work.
  explicit Trainer(Job& job);

  void run();

 private:
  using Clock = std::chrono::steady_clock;

  // A step whose numbers may still be on the device.
  struct Unreported {
    StepMetrics metrics;
    Readback counts, sums, memory;
  };

  void open_run_folder();
  void train_step(const Batch& batch);
  // Reports all steps but the newest `spared`, and those too if their numbers have arrived.
  void report(size_t spared);
  bool is_due(const Section& section) const;
  void validate();
  void save();

  Job& job_;
  const Experiment& experiment_;
  Updater updater_;
  int64_t total_steps_;
  Schedule schedule_;
  RunPoint point_;
  std::optional<Reporter> reporter_;
  std::deque<Unreported> unreported_;
  Clock::time_point last_step_ended_;
};

}  // namespace runtime
