// Decides which files of a folder are its weights.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/file.h"

namespace runtime {

// Picks the weights file or the shard index from a folder's file names. Returns nothing if there is
// none, or if the choice is ambiguous.
std::optional<std::string> choose_weights(const std::vector<std::string>& names);

inline bool is_index(const std::string& name) {
  return name.ends_with(".index.json");
}
// Returns the shards' file names. Each lies in the index's folder, and may be a symlink.
std::set<std::string> shard_names(const fs::path& index);

// `path` is one file, an index, or a folder.
std::vector<fs::path> weight_files(const fs::path& path);

constexpr const char* kManifestFile = "manifest.json";
// A local copy of a remote checkpoint has no rank files. This file holds their folder's URL.
constexpr const char* kOriginFile = ".origin";
bool is_rank_file(const std::string& name);
fs::path folder_of_rank_files(const fs::path& checkpoint);
// Distinguishes one of our checkpoints from a folder of published weights.
bool is_checkpoint(const fs::path& folder);

}  // namespace runtime
