// Which files of a folder are its weights.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/file.h"

namespace runtime {

// Of a folder's files, the one file of weights or the index of its shards. Nothing if there is
// none, or no way to choose.
std::optional<std::string> choose_weights(const std::vector<std::string>& names);

inline bool is_index(const std::string& name) {
  return name.ends_with(".index.json");
}
// Each is the name of a file in the index's own folder, where it may be a link.
std::set<std::string> shard_names(const fs::path& index);

// `path` is one file, an index, or a folder.
std::vector<fs::path> weight_files(const fs::path& path);

constexpr const char* kManifestFile = "manifest.json";
// Tells one of our checkpoints from a folder of published weights.
bool is_checkpoint(const fs::path& folder);

}  // namespace runtime
