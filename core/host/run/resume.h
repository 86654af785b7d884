#pragma once

#include <set>

#include "checkpoint/manifest.h"
#include "engine/train_step.h"
#include "run/job.h"
#include "run/run_folder.h"

namespace runtime {

// Returns the manifest of the last of these checkpoints that can be read.
std::optional<Manifest> newest_manifest(const std::vector<fs::path>& checkpoints);

// Finds and loads the checkpoint that checkpoint.resume selects. All ranks make each call together.
class Resumption {
 public:
  Resumption(Job& job, const RunFolder& folder);

  // Returns the manifest that load() will try first, or nullopt if the run starts from scratch.
  std::optional<Manifest> newest() const { return newest_manifest(candidates_); }
  // All ranks agree on this, even if some of them cannot read the checkpoint.
  bool has_candidates() const { return !candidates_.empty(); }
  // Loads the newest intact checkpoint, and throws if it is from another experiment than `now`. It
  // changes no file. Returns nullopt if the run starts from scratch.
  std::optional<Manifest> load(TrainStep& train_step, const Manifest& now);
  // Returns true on rank 0 if load() continued this run, and did not branch off another.
  bool loaded_own() const;
  // Renames the checkpoints newer than the loaded one, so that no later launch resumes from them.
  // Returns whether there were any.
  bool rename_newer_checkpoints() const;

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
