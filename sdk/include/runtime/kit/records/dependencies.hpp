// The files besides its sources that an index depends on, such as images. Each node may have its
// own copy of them, so their times decide only whether to look at their bytes.
#pragma once

#include <cstdint>
#include <string>

#include <runtime/kit/files/storage.hpp>
#include <runtime/kit/records/blocks.hpp>

namespace rt::records {

// A hash of a file's size and times, or 0 if it is missing.
uint64_t stamp_of(const files::Path& path);

// What was seen of a file.
struct FileState {
  static FileState size_of(const files::Path& path);
  // Its size, and its first and last 4 KiB.
  static FileState ends_of(const files::Path& path);

  bool is_file() const { return size >= 0; }

  int64_t size = -1;
  uint64_t stamp = 0, ends = 0;  // both 0 if only the size counts
};

// An item of an index's list of followed files.
std::string dependency_item(const files::Path& path, const FileState& state);
// Whether the list in these bytes of the index is sound, and all its files are as they were seen.
bool are_unchanged(const BlockReader& index, int64_t offset, int64_t count);

}  // namespace rt::records
