#pragma once

#include <set>

#include "tensor_files.h"

// A run with every kind of state: moments, a schedule, dropout, and batches that span epochs.
class Resumable : public Workspace {
 public:
  // Into runs/exp, unless run.dir follows.
  const std::string run_six =
      "run exp.toml run.threads=1 optimizer.name=adamw optimizer.lr=0.01 optimizer.clip_norm=1 "
      "schedule.kind=cosine schedule.warmup_steps=2 schedule.end_step=6 train.steps=6 ";
  const fs::path run = *this / "runs/exp";

  // What is in checkpoints/.
  static std::set<std::string> saved(const fs::path& parent);
  std::set<std::string> saved() const { return saved(run / "checkpoints"); }
  // Of runs/exp.
  int newest_step() const;

  // runs/exp has the bits of an unbroken run of `command`, in its last checkpoint and its metrics.
  void check_equals_unbroken(const std::string& command) const;

 private:
  mutable std::map<std::string, fs::path> unbroken_;
};
