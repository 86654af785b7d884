#pragma once

#include <set>

#include "harness/tensor_files.h"

using Names = std::set<std::string>;

// A run with every kind of state: moments, a schedule, dropout, and batches that span epochs.
class Resumable : public Workspace {
 public:
  // This command writes to runs/exp, unless run.dir follows it.
  const std::string run_six =
      "run exp.toml run.threads=1 optimizer.name=adamw optimizer.lr=0.01 optimizer.clip_norm=1 "
      "schedule.kind=cosine schedule.warmup_steps=2 schedule.end_step=6 train.steps=6 ";
  const fs::path run = *this / "runs/exp";

  // Returns the names of the checkpoint folders.
  static Names saved(const fs::path& parent);
  Names saved() const { return saved(run / "checkpoints"); }
  // Returns the step of the newest complete checkpoint in runs/exp.
  int newest_step() const;

  // Checks that the last checkpoint and the metrics of runs/exp are bitwise equal to those of an
  // uninterrupted run of `command`.
  void check_equals_uninterrupted(const std::string& command) const;

 private:
  mutable std::map<std::string, fs::path> uninterrupted_;
};
