// Tracks the files that an index depends on besides its sources, such as images. Each node may have
// a separate copy of them, so timestamps only decide whether to compare their bytes.
#pragma once

#include <cstdint>
#include <string>

#include <runtime/kit/files/storage.hpp>
#include <runtime/kit/records/blocks.hpp>

namespace rt::records {

// Returns a hash of a file's size and timestamps, or 0 if it is missing.
uint64_t stamp_of(const files::Path& path);

// The state of a file when it was indexed.
struct FileState {
  static FileState size_of(const files::Path& path);
  // Records the size, and a hash of the first and last 4 KiB.
  static FileState ends_of(const files::Path& path);

  bool is_file() const { return size >= 0; }

  int64_t size = -1;
  uint64_t stamp = 0, ends = 0;  // both 0 if only the size counts
};

// Serializes one item of an index's list of dependencies.
std::string dependency_item(const files::Path& path, const FileState& state);
// Returns whether the list in this range of the index is intact, and all its files are unchanged.
bool are_unchanged(const BlockReader& index, int64_t offset, int64_t count);

}  // namespace rt::records
