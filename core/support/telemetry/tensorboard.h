// A run's tensorboard/ folder: a file of metrics for each launch, and below it a file of images
// for each checkpoint that was sampled.
#pragma once

#include <map>
#include <optional>

#include "telemetry/tensorboard_file.h"

namespace runtime {

class TensorBoard {
 public:
  explicit TensorBoard(const fs::path& run_folder) : folder_(run_folder / "tensorboard") {}

  // Removes the data of later steps, which are about to be repeated.
  void truncate_after(int64_t step);
  void add_metrics(int64_t step, const std::vector<std::pair<std::string, double>>& values);
  // Returns once the metrics so far are on the disk. Any thread may call it.
  void sync() const;

  // Replaces the images of that step. A failure is only a warning, since the image files remain.
  void set_images(int64_t step, bool is_ema, std::vector<fs::path> images) const;

 private:
  fs::path folder_;
  int64_t first_step_ = 0;
  std::optional<TensorBoardFile> metrics_;
};

// Finds the PNG files that were written to a folder after this object was created.
class NewImages {
 public:
  explicit NewImages(fs::path folder) : folder_(std::move(folder)), before_(scan()) {}

  std::vector<fs::path> written() const;

 private:
  std::map<fs::path, fs::file_time_type> scan() const;

  fs::path folder_;
  std::map<fs::path, fs::file_time_type> before_;
};

}  // namespace runtime
