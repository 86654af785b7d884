// Checkpoints store these content hashes, so they are the same on every node and in every build.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include <runtime/kit/files/storage.hpp>

namespace rt::files {

// Hashes a sequence of items. Their order and their boundaries affect the result.
class Hash {
 public:
  // Continues from an earlier value().
  explicit Hash(uint64_t value = 0) : value_(value) {}

  Hash& add(std::string_view bytes);
  Hash& add(uint64_t number);
  // Adds the size of a range of the file, and the range's first and last 4 KiB.
  Hash& add_ends_of(const InputFile& file, int64_t offset, int64_t size);
  // Gives the same hash, for bytes that are in memory.
  Hash& add_ends_of(std::string_view bytes);
  // Adds a whole file. A missing file is hashed as missing, and is not refused.
  Hash& add_bytes_of(const Path& path);

  uint64_t value() const { return value_; }

 private:
  uint64_t value_;
};

// Returns at most `most` evenly spaced indices below `count`, including the first and the last.
std::vector<int64_t> evenly_spaced(int64_t count, int64_t most);

}  // namespace rt::files
