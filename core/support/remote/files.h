// File operations on a local path or a URL. S3 is seen as it is now, which suits checkpoints.
#pragma once

#include <optional>
#include <vector>

#include "base/url.h"
#include "remote/s3/upload.h"

namespace runtime::remote {

bool is_file(const fs::path& path);
// Returns nothing unless it is a folder, and otherwise its names in order.
std::optional<std::vector<std::string>> names_in(const fs::path& folder);
std::string read_file(const fs::path& path, size_t limit);
// Readers see either the old file or the complete new one.
void write_file(const fs::path& path, std::string_view contents);

// Writes a large file whose start is known only at the end.
class Writer {
 public:
  // `size` is about what will be written, and rewrite_start() may replace `start_bytes` of it.
  Writer(const fs::path& path, int64_t size, int64_t start_bytes);

  void write(std::string_view bytes);
  // Only finish() may follow.
  void rewrite_start(std::string_view bytes);
  // Returns once the file is stored.
  void finish();

 private:
  std::optional<OutputFile> file_;
  std::optional<s3::Upload> upload_;
};

}  // namespace runtime::remote
