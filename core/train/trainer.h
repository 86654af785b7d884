#pragma once

#include "data/read_ahead.h"
#include "report/profile.h"
#include "train/checkpointer.h"
#include "train/resume.h"
#include "train/schedule.h"
#include "train/tally.h"

namespace runtime {

// The training loop of one rank.
class Trainer {
 public:
  // Checks the settings and the data, and resumes or starts. Only then does it write into the run's
  // folder.
  explicit Trainer(Job& job);

  // Gives the signal that stopped the run short, or 0. After a deferred failure it saves, and then
  // throws that.
  int run();
  int64_t step() const { return now_.step; }
  fs::path last_checkpoint() const;

 private:
  using Clock = std::chrono::steady_clock;

  // `saved_step` is that of the checkpoint that was loaded, or -1.
  void open_folder(int64_t saved_step);
  void train_step();
  // Saves and validates, if that is due.
  void after_step();
  bool is_due(const Section& section) const;
  bool validation_is_due() const;
  // A signal, kDeferredFailure, or 0.
  int own_reason_to_stop();
  // Runs validation and reports it. A request to stop ends it early, with no report.
  void validate();

  Job& job_;
  const Experiment& experiment_;
  Profile profile_;
  Updater updater_;
  RunFolder folder_;
  Resumption resumption_;
  Manifest now_;  // where the run stands
  Schedule schedule_;
  std::optional<ReadAhead> batches_;
  std::optional<Checkpointer> checkpointer_;
  std::optional<Reporter> reporter_;
  std::optional<Tally> tally_;

  Requests heard_;
  int64_t validated_step_ = -1;
  Clock::time_point folder_checked_at_;
};

}  // namespace runtime
