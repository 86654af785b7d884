#pragma once

#include <set>

#include "checkpoint/manifest.h"
#include "engine/train_step.h"
#include "run/job.h"
#include "run/run_folder.h"

namespace runtime {

// The last of these that can be read.
std::optional<Manifest> newest_manifest(const std::vector<fs::path>& checkpoints);

// Finds and loads the checkpoint that checkpoint.resume leads to. All ranks make each call
// together.
class Resumption {
 public:
  Resumption(Job& job, const RunFolder& folder);

  // Of the first checkpoint that load() will try; nothing if the run starts afresh.
  std::optional<Manifest> newest() const { return newest_manifest(candidates_); }
  // Loads the newest whole checkpoint, unless it is of another experiment than `now` describes. It
  // changes no file. Gives nothing if the run starts afresh.
  std::optional<Manifest> load(TrainStep& train_step, const Manifest& now);
  // Renames the run's checkpoints after the one loaded, so that they are not taken for its future.
  void set_aside_later() const;

 private:
  std::vector<fs::path> choose();
  void check_unused() const;
  fs::path checked_name(const fs::path& named) const;
  void check_parent_is_ours() const;
  void check_nothing_is_lost() const;

  Job& job_;
  const CheckpointSettings& settings_;
  const RunFolder& folder_;
  std::vector<fs::path> own_;         // on rank 0
  std::vector<fs::path> candidates_;  // oldest first
  fs::path loaded_;
  std::set<fs::path> damaged_;
};

}  // namespace runtime
