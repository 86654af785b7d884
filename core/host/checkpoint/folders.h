// Where a run's checkpoints lie. Each is a folder step-N in a parent folder.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "formats/weight_files.h"
#include "settings/settings.h"

namespace runtime {

// Endings of the folders that are not, or no longer, checkpoints of the run.
constexpr const char* kPartial = ".partial";
constexpr const char* kDamaged = ".damaged";
constexpr const char* kAbandoned = ".abandoned";
constexpr const char* kPruned = ".pruned";

fs::path step_folder(const fs::path& parent, int64_t step);

// Those whose name is step-N and then `ending`, oldest first.
std::vector<fs::path> find_checkpoints(const std::vector<fs::path>& parents,
                                       std::string_view ending = "");

fs::path default_parent(const fs::path& run_folder);
// A run keeps a list of the parents that it has saved in, the latest last, since checkpoint.dir may
// change, and so that it notices when they are gone.
std::vector<fs::path> listed_parents(const fs::path& run_folder);
void list_parent(const fs::path& run_folder, const fs::path& parent);
bool is_same_folder(const fs::path& a, const fs::path& b);
// The default, the listed ones and `current`, each once.
std::vector<fs::path> all_parents(const fs::path& run_folder,
                                  const std::optional<fs::path>& current = std::nullopt);

// The checkpoints in all of those, oldest first.
std::vector<fs::path> checkpoints_of(const fs::path& run_folder,
                                     const std::optional<fs::path>& current);
inline std::vector<fs::path> checkpoints_of(const HostConfig& config) {
  return checkpoints_of(config.run.dir, config.checkpoint.dir);
}

// Renames, with `ending` and if need be a number, and returns the new name.
fs::path set_aside(const fs::path& checkpoint, const char* ending);

// A failure is only a warning, since nothing depends on it.
void delete_folder(const fs::path& folder);

void note_validation_loss(const fs::path& checkpoint, double loss);

struct Retention {
  int64_t newest;  // of those that are not timed
  int64_t timed;
  int64_t best;  // by the loss noted
};
// Deletes all checkpoints but those, and the newest that can be resumed.
void prune(const fs::path& parent, const Retention& retention);

}  // namespace runtime
