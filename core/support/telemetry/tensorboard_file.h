// TensorBoard's files: records with checksums, each holding one Event as a protocol buffer.
#pragma once

#include <string>
#include <vector>

#include "base/file.h"

namespace runtime {

class TensorBoardFile {
 public:
  explicit TensorBoardFile(const fs::path& path);

  // Tells a running TensorBoard to discard what it has read from `step` on.
  void restart_at(int64_t step);
  void add_scalars(int64_t step, const std::vector<std::pair<std::string, double>>& values);
  void add_image(int64_t step, const std::string& tag, const std::string& png);

  // Truncates the file at the first event that is incomplete or belongs to a later step. Returns
  // whether any values remain.
  static bool truncate_after(const fs::path& path, int64_t step);

 private:
  void add(int64_t step, const std::string& contents);

  OutputFile file_;
};

// Returns whether the contents start with a PNG header.
bool is_png(std::string_view contents);

}  // namespace runtime
