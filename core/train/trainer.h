#pragma once

#include "checkpoint/saver.h"
#include "report/profile.h"
#include "train/run_folder.h"
#include "train/schedule.h"
#include "train/tally.h"

namespace runtime {

// The training loop of one rank.
class Trainer {
 public:
  // Checks the settings and the data, takes the run's folder, and resumes or starts.
  explicit Trainer(Job& job);

  // Gives the signal that stopped the run short, or 0.
  int run();
  int64_t step() const { return now_.step; }
  fs::path last_checkpoint() const;

 private:
  using Clock = std::chrono::steady_clock;

  void restore();
  void train_step(Loader& loader);
  // Saves and validates, if that is due.
  void after_step();
  bool is_due(const Section& section) const;
  bool validation_is_due() const;
  int own_stop_signal() const;
  // Unless a stop cuts it short.
  void validate();
  void start_saving();

  Job& job_;
  const Experiment& experiment_;
  const bool saves_;
  Profile profile_;
  Updater updater_;
  Manifest now_;  // where the run stands
  Schedule schedule_;
  RunFolder folder_;
  Saver saver_;
  std::optional<Reporter> reporter_;
  std::optional<Tally> tally_;

  Requests heard_;
  int64_t saved_step_ = -1, validated_step_ = -1;
  Clock::time_point saved_at_;
  double save_seconds_ = 0;  // for the next step's metrics
};

}  // namespace runtime
