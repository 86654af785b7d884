// Hashes of contents. Checkpoints keep them, so they are the same on every node and in every build.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include <runtime/kit/files/storage.hpp>

namespace rt::files {

// Of a sequence of items: their order and their bounds count.
class Hash {
 public:
  Hash& add(std::string_view bytes);
  Hash& add(uint64_t number);
  // The size of a stretch of a file, and its first and last 4 KiB.
  Hash& add_ends_of(const InputFile& file, int64_t offset, int64_t size);
  // A file that is missing counts as such, and is not refused.
  Hash& add_bytes_of(const Path& path);

  uint64_t value() const { return value_; }

 private:
  uint64_t value_ = 0;
};

// At most `most` of the numbers below `count`, evenly spread, with the first and the last.
std::vector<int64_t> evenly_spaced(int64_t count, int64_t most);

}  // namespace rt::files
