#pragma once

#include <chrono>

#include "checkpoint/best.h"
#include "checkpoint/saver.h"
#include "engine/train_step.h"
#include "run/job.h"
#include "run/loggers.h"
#include "run/run_folder.h"

namespace runtime {

// Applies [checkpoint]: what a checkpoint holds, where it goes, how long it is kept, and how a
// failed save is retried. All ranks make the same calls.
class Checkpointer {
 public:
  enum class Reason : uint8_t {
    kScheduled,
    kRequested,  // by wants_save() on some rank
    kStopping
  };

  // `now` must always describe the run's current position. `loggers` may be null.
  Checkpointer(Job& job, TrainStep& train_step, const RunFolder& folder, const Manifest& now,
               bool is_resumed, const Loggers* loggers, Criterion criterion);

  // Returns true if a timed save or a retry is due. It does not block, so ranks may disagree. A
  // permanent failure is deferred.
  bool wants_save();
  void start(Reason reason);
  void wait();
  // Waits for the last save, and retries it after a transient error.
  void finish();

  // Stores the result in this step's checkpoint, if it has one. Only rank 0 calls it. A result that
  // `is_repeated` is stored only if the checkpoint lacks it, or has it with another criterion.
  void record_validation(const ValidationRecord& record, bool is_repeated = false);
  // Returns how long saves have paused training since the last call.
  double take_pause_seconds() { return std::exchange(pause_seconds_, 0); }

 private:
  using Clock = std::chrono::steady_clock;

  struct Save {
    int64_t step;
    bool weights_only, is_timed;
  };

  void write(Save save);
  Saver::Destination destination(Save save);
  // Runs `work` unless the run's folder is lost. A failure is deferred.
  void in_own_folder(const std::function<void()>& work) const;
  void prune_as_asked() const;

  Job& job_;
  TrainStep& train_step_;
  const RunFolder& folder_;
  const Manifest& now_;
  const Loggers* loggers_;
  const CheckpointSettings& settings_;
  const Criterion criterion_;

  std::optional<Save> saved_, writing_, to_repeat_;
  size_t failures_in_a_row_ = 0;
  int64_t destinations_ = 0;
  Clock::time_point saved_at_ = Clock::now(), repeat_at_;
  double pause_seconds_ = 0;
  Saver saver_;  // It comes last, since its thread uses the other members.
};

}  // namespace runtime
