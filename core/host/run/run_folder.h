#pragma once

#include "base/folder_lock.h"
#include "comm/world.h"
#include "settings/settings.h"
#include "telemetry/reporter.h"

namespace runtime {

// Reserves run.dir and checkpoint.dir for this job. Rank 0 holds the locks.
class RunFolder {
 public:
  // Locks the folders that a job has used before, and changes nothing in them.
  RunFolder(const HostConfig& config, const World& world);
  // Creates and claims the folders, and opens the logs. All ranks call it together, after the last
  // check that could reject the config.
  void open();

  const fs::path& path() const { return path_; }
  fs::path config_file() const { return path_ / "config.toml"; }
  fs::path metrics_file() const { return runtime::metrics_file(path_); }
  // Returns the folder for new checkpoints.
  const fs::path& checkpoint_parent() const { return checkpoint_parent_; }

  // Fails on rank 0 if a folder has been deleted, moved or replaced since open().
  void check_is_held() const;
  // Brings the locks up to date, which may take a request to a server.
  void refresh_locks() const;
  // Returns checkpoint_parent(), or a rescue folder beside it if the job has lost that folder.
  fs::path parent_to_save_in() const;

  // Writes config.toml on rank 0. A file that the user has edited is renamed first.
  void record_config(const std::string& toml) const;
  // Moves the metrics after `step`, which will be repeated, to logs/discarded-metrics.jsonl.
  // Returns true if `step` has a validation line. Only rank 0 calls it.
  bool cut_metrics_after(int64_t step) const;

 private:
  struct Folder {
    fs::path path;
    std::string setting;
    fs::path rescue;  // where its checkpoints go once it is lost
    std::unique_ptr<Lock> lock{};
  };

  void add_folder(const fs::path& path, const std::string& setting);
  void add_bucket(const std::string& url, const std::string& setting);
  void claim_folders();
  bool has_users_config() const;

  const HostConfig& config_;
  const World& world_;
  fs::path path_, checkpoint_parent_;
  std::vector<Folder> folders_;  // The last one holds the checkpoints.
  std::vector<fs::path> found_;  // the checkpoints that were there at the start
};

}  // namespace runtime
