// TensorBoard's files: records with checksums, each holding one Event as a protocol buffer.
#pragma once

#include <string>
#include <vector>

#include "base/file.h"

namespace runtime {

class TensorBoardFile {
 public:
  explicit TensorBoardFile(const fs::path& path);

  // A TensorBoard that is running forgets what it has read from `step` on.
  void restart_at(int64_t step);
  void add_scalars(int64_t step, const std::vector<std::pair<std::string, double>>& values);
  void add_image(int64_t step, const std::string& tag, const std::string& png);

  // Cuts a file of ours at its first event that is of a later step, or that a kill cut short.
  // Says whether any values remain.
  static bool cut_after(const fs::path& path, int64_t step);

 private:
  void add(int64_t step, const std::string& contents);

  OutputFile file_;
};

// Whether it starts as a PNG does.
bool is_png(std::string_view contents);

}  // namespace runtime
