// Checkpoints in S3, which cannot rename a folder. There, a folder is a checkpoint exactly while it
// has a manifest. Each save gives its rank files new names, so it never changes a checkpoint's own.
#pragma once

#include <vector>

#include "base/file.h"

namespace runtime::bucket {

// Returns the names in `parent` that start with `prefix` and have a manifest.
std::vector<std::string> finished_folders(const fs::path& parent, const std::string& prefix);
std::string new_rank_file_name(int rank);

// A kill during any of these leaves each checkpoint either whole, or without its manifest.
void delete_checkpoint(const fs::path& folder);
void move_checkpoint(const fs::path& folder, const fs::path& to);
// Deletes what interrupted saves, moves and deletions have left in the folders that start with
// `prefix`. No save may be in progress.
void delete_unfinished(const fs::path& parent, const std::string& prefix);

}  // namespace runtime::bucket
