#pragma once

#include "base/folder_lock.h"
#include "comm/world.h"
#include "settings/settings.h"
#include "telemetry/reporter.h"

namespace runtime {

// run.dir and checkpoint.dir, held for this job alone. Rank 0 holds the locks.
class RunFolder {
 public:
  // Locks the folders that a job has used before, and changes nothing in them.
  RunFolder(const HostConfig& config, const World& world);
  // Creates and claims them, and opens the logs. All ranks call it together, after the last check
  // that could refuse the config.
  void open();

  const fs::path& path() const { return path_; }
  fs::path config_file() const { return path_ / "config.toml"; }
  fs::path metrics_file() const { return runtime::metrics_file(path_); }
  // Where new checkpoints go.
  const fs::path& checkpoint_parent() const { return checkpoint_parent_; }

  // Fails on rank 0 if a folder has been deleted, moved or replaced since open().
  void check_is_held() const;
  // The checkpoints' parent, or a new folder beside it if it is no longer ours.
  fs::path parent_to_save_in() const;

  // For rank 0: writes config.toml. One that the user has edited is renamed first.
  void record_config(const std::string& toml) const;
  // For rank 0: moves the metrics of later steps, which are about to be repeated, to
  // logs/discarded-metrics.jsonl. Says whether `step` has its validation line.
  bool cut_metrics_after(int64_t step) const;

 private:
  struct Folder {
    fs::path path;
    std::string setting;
    fs::path rescue;  // where its checkpoints go once it is lost
    std::optional<FolderLock> lock;
  };

  void add_folder(const fs::path& path, const std::string& setting);
  void claim_folders();
  bool has_users_config() const;

  const HostConfig& config_;
  const World& world_;
  fs::path path_, checkpoint_parent_;
  std::vector<Folder> folders_;  // the last one holds the checkpoints
  std::vector<fs::path> found_;  // the checkpoints that were there at the start
};

}  // namespace runtime
