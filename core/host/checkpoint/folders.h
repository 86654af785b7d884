// Finds and prunes a run's checkpoints. Each is a folder step-N in a parent folder,
// which may be in S3.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "checkpoint/best.h"
#include "formats/weight_files.h"
#include "settings/settings.h"

namespace runtime {

// These suffixes mark folders that are not yet, or no longer, checkpoints of the run.
constexpr const char* kPartial = ".partial";
constexpr const char* kDamaged = ".damaged";
constexpr const char* kAbandoned = ".abandoned";
constexpr const char* kPruned = ".pruned";

fs::path step_folder(const fs::path& parent, int64_t step);
// Returns true if the host may write a file of that name into a checkpoint.
bool is_reserved_in_checkpoints(const std::string& name);

// Returns the folders named step-N followed by `suffix`, oldest first.
std::vector<fs::path> find_checkpoints(const std::vector<fs::path>& parents,
                                       std::string_view suffix = "");

fs::path default_parent(const fs::path& run_folder);
// A run lists the parent folders that it has saved in, newest last. It can then follow a change of
// checkpoint.dir, and notice missing checkpoints.
std::vector<fs::path> listed_parents(const fs::path& run_folder);
void list_parent(const fs::path& run_folder, const fs::path& parent);
bool is_same_folder(const fs::path& a, const fs::path& b);
// Returns the default parent, the listed parents and `current`, without duplicates.
std::vector<fs::path> all_parents(const fs::path& run_folder,
                                  const std::optional<fs::path>& current = std::nullopt);

// Returns the checkpoints in all_parents(), oldest first.
std::vector<fs::path> checkpoints_of(const fs::path& run_folder,
                                     const std::optional<fs::path>& current);
inline std::vector<fs::path> checkpoints_of(const HostConfig& config) {
  return checkpoints_of(config.run.dir, config.checkpoint.dir);
}

// Appends `suffix` to the folder's name, and a number if that is taken. Returns the new path.
fs::path rename_with_suffix(const fs::path& checkpoint, const char* suffix);

// For these two, a failure is only a warning, since nothing depends on them.
void delete_folder(const fs::path& folder);
// Deletes what interrupted saves and deletions have left. No save may be in progress.
void delete_unfinished(const fs::path& parent);

struct Retention {
  int64_t newest;  // among those that are not timed
  int64_t timed;
  int64_t best;
  Criterion criterion{};
};
// Deletes the checkpoints beyond `retention`, but always keeps the newest resumable one.
void prune(const fs::path& parent, const Retention& retention);

}  // namespace runtime
