// Reads a file that is plain, or compressed with gzip or zstd. Its first bytes say which.
#pragma once

#include <memory>
#include <span>

#include <runtime/kit/files.hpp>

namespace rt::compression {

inline const std::vector<std::string> kSuffixes{".gz", ".bgz", ".zst", ".zstd"};

// Returns the path without one of kSuffixes.
files::Path plain_name(const files::Path& path);

// Offsets count the unpacked bytes.
class Input {
 public:
  // Refuses a file of another known format that is not text, with `expected` in the message.
  Input(const files::Path& path, const char* expected);
  ~Input();

  // Returns the number of bytes written to `out`, which is 0 only at the end of the file.
  size_t read(std::span<char> out);
  // In a compressed file, this unpacks all that it skips.
  void skip(int64_t count);
  // Returns the share of the file that has been read.
  double fraction_read() const;

 private:
  class Decoder;
  class Gzip;
  class Zstd;

  files::InputFile file_;
  int64_t stored_offset_ = 0;
  std::unique_ptr<Decoder> decoder_;  // null for a plain file
  std::string packed_;
  std::string_view unused_;  // the rest of `packed_`
};

}  // namespace rt::compression
