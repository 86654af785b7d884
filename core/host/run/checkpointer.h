#pragma once

#include <chrono>

#include "checkpoint/saver.h"
#include "engine/train_step.h"
#include "run/job.h"
#include "run/run_folder.h"

namespace runtime {

// A run's checkpoints by the keys of [checkpoint]: what they hold, where they go, how long they
// stay, and what happens when a save fails. All ranks make the same calls.
class Checkpointer {
 public:
  enum class Reason : uint8_t {
    kScheduled,
    kRequested,  // by wants_save() on some rank
    kStopping
  };

  // `now` is where the run stands, at any time.
  Checkpointer(Job& job, TrainStep& train_step, const RunFolder& folder, const Manifest& now,
               bool is_resumed);

  // Whether the timer has run out, or a failed save should be repeated. It does not block, so ranks
  // may differ. A failure that is not worth repeating is deferred.
  bool wants_save();
  void start(Reason reason);
  void wait();
  // Waits for the last save, and repeats it after a transient error.
  void finish();

  // On rank 0, for checkpoint.keep_best.
  void note_validation_loss(double loss);
  // For how long saves have held training up since the last call.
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
  const CheckpointSettings& settings_;

  std::optional<Save> saved_, writing_, to_repeat_;
  size_t failures_in_a_row_ = 0;
  int64_t destinations_ = 0;
  Clock::time_point saved_at_ = Clock::now(), repeat_at_;
  double pause_seconds_ = 0;
  Saver saver_;  // last, since its thread uses the rest
};

}  // namespace runtime
