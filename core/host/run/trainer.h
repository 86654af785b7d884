#pragma once

#include "data/read_ahead.h"
#include "engine/schedule.h"
#include "run/best_result.h"
#include "run/checkpointer.h"
#include "run/metrics_queue.h"
#include "run/resume.h"
#include "telemetry/profile.h"

namespace runtime {

// Runs the training loop on one rank. Each step is a call of TrainStep (engine/train_step.h).
class Trainer {
 public:
  // Generates samples with the current weights. All ranks call check() and sample() together.
  struct Sampler {
    virtual ~Sampler() = default;
    // Throws if sampling cannot work, and writes no file.
    virtual void check() = 0;
    virtual bool has_sampled(int64_t step) const = 0;
    // Returns the files that it wrote, on rank 0.
    virtual std::vector<fs::path> sample(int64_t step) = 0;
  };

  // Checks the settings and opens the data. It allocates no parameter and writes no file. `sampler`
  // is null unless [sample] asks for samples during training.
  Trainer(Job& job, Sampler* sampler);
  // Places the parameters, and then resumes from a checkpoint or starts from scratch. The run's
  // folder is written only after every check has passed.
  void start();
  // Trains to the last step, or to an early end. Returns the signal that stopped the run early, or
  // 0. After a deferred failure it saves a checkpoint, and then throws that failure.
  int run();

  int64_t step() const { return now_.step; }
  fs::path last_checkpoint() const;

 private:
  using Clock = std::chrono::steady_clock;

  // `resumed_step` is -1 if no checkpoint was loaded.
  void open_folder(int64_t resumed_step);
  void continue_from(const Manifest& stored);
  void train_one_step();
  // Moves `now_` past the batch, and counts the samples that each dataset of a mixture gave.
  void note_batch(const Batch& batch, StepMetrics& metrics);
  void save_and_validate_if_due();
  void sample_if_due();
  bool is_at_end() const { return now_.step >= now_.total_steps || ends_early_; }
  bool is_due(std::optional<int64_t> every_steps, bool at_start) const;
  bool validation_is_due() const;
  bool sampling_is_due() const;
  // Returns a signal, kDeferredFailure, or 0.
  int local_reason_to_stop();
  // Runs validation and reports it. A request to stop ends it early, with no report.
  void validate();

  Job& job_;
  const HostConfig& config_;
  Sampler* sampler_;
  BestResult best_;  // Only rank 0's has the results.
  std::optional<Profile> profile_;
  TrainStep train_step_;
  RunFolder folder_;
  Resumption resumption_;
  std::optional<Manifest> resumed_;  // the newest checkpoint's, read before it is loaded
  Manifest now_;                     // the run's current position
  std::optional<Schedule> schedule_;
  std::optional<ReadAhead> batches_;
  std::optional<Loggers> loggers_;
  std::optional<Checkpointer> checkpointer_;
  std::optional<Reporter> reporter_;
  std::optional<MetricsQueue> metrics_;
  Requests requests_;  // of any rank
  int64_t validated_step_ = -1, sampled_step_ = -1;
  bool ends_early_ = false;
  Clock::time_point folder_checked_at_;
};

}  // namespace runtime
