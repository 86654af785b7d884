#pragma once

#include <deque>

#include "base/folder_lock.h"
#include "comm/world.h"
#include "config/experiment.h"

namespace runtime {

// run.dir and checkpoint.dir, held for this job alone. All ranks make one together.
class RunFolder {
 public:
  RunFolder(const Experiment& experiment, const World& world);

  const fs::path& path() const { return path_; }
  fs::path metrics_file() const { return path_ / "metrics.jsonl"; }
  // Where new checkpoints go.
  const fs::path& checkpoint_parent() const { return checkpoint_parent_; }

  // For rank 0: moves the metrics of later steps, which are about to be repeated, to
  // logs/discarded-metrics.jsonl. Says whether `step` has its validation line.
  bool cut_metrics_after(int64_t step) const;

 private:
  fs::path path_, checkpoint_parent_;
  std::deque<FolderLock> locks_;
};

}  // namespace runtime
