#include "telemetry/tensorboard.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <ctime>
#include <utility>

#include "base/error.h"
#include "base/paths.h"
#include "base/text.h"

namespace runtime {
namespace {

constexpr size_t kMaxImages = 64, kMaxImageBytes = 1 << 25;
constexpr std::string_view kPrefix = "events.out.tfevents.", kSuffix = ".runtime";
// TensorBoard follows only the last file of a folder, so sampling must not write beside training.
constexpr const char *kSamples = "samples", *kEmaSamples = "samples-ema";

// TensorBoard reads a folder's files in the order of their names.
fs::path numbered(const fs::path& folder, int64_t number) {
  return folder / fmt::format("{}{:010}{}", kPrefix, number, kSuffix);
}

// Lists the event files that this program wrote, by number.
std::map<int64_t, fs::path> files_in(const fs::path& folder) {
  std::map<int64_t, fs::path> files;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder, absent)) {
    const std::string stem = entry.path().stem();
    const auto number = parse_integer(stem.substr(stem.rfind('.') + 1));
    if (number && entry.path() == numbered(folder, *number)) files[*number] = entry.path();
  }
  return files;
}

void write_images(const fs::path& path, int64_t step, const std::vector<fs::path>& images) {
  TensorBoardFile file(path);
  for (const fs::path& image : images) {
    const std::string png =
        fs::file_size(image) <= kMaxImageBytes ? read_file(image, kMaxImageBytes) : "";
    if (is_png(png)) {
      file.add_image(step, "samples/" + image.stem().string(), png);
    } else {
      spdlog::warn("{} is not logged to TensorBoard: expected a PNG of at most {}", image.string(),
                   format_bytes(kMaxImageBytes));
    }
  }
}

}  // namespace

void TensorBoard::truncate_after(int64_t step) {
  first_step_ = step + 1;
  for (const auto& [time, path] : files_in(folder_)) {
    if (!TensorBoardFile::truncate_after(path, step)) fs::remove(path);
  }
  for (const char* samples : {kSamples, kEmaSamples}) {
    for (const auto& [own_step, path] : files_in(folder_ / samples)) {
      if (own_step > step) fs::remove(path);
    }
  }
}

void TensorBoard::add_metrics(int64_t step,
                              const std::vector<std::pair<std::string, double>>& values) {
  // After a failed write, the next call starts a new file.
  std::optional<TensorBoardFile> file = std::exchange(metrics_, std::nullopt);
  if (!file) {
    fs::create_directories(folder_);
    const auto earlier = files_in(folder_);
    const int64_t next = earlier.empty() ? 0 : earlier.rbegin()->first + 1;
    file.emplace(numbered(folder_, std::max<int64_t>(next, std::time(nullptr))));
    file->restart_at(first_step_);
  }
  file->add_scalars(step, values);
  first_step_ = step + 1;
  metrics_ = std::move(file);
}

void TensorBoard::sync() const {
  const auto files = files_in(folder_);
  if (!files.empty()) OutputFile(files.rbegin()->second, /*append=*/true).sync();
}

void TensorBoard::set_images(int64_t step, bool is_ema, std::vector<fs::path> images) const {
  if (images.empty()) return;
  // An overview such as a grid has no number in its name, and goes first.
  std::ranges::stable_partition(images, [](const fs::path& image) {
    return image.stem().string().find_first_of("0123456789") == std::string::npos;
  });
  if (images.size() > kMaxImages) {
    spdlog::info("logging only the first {} of {} images to TensorBoard", kMaxImages,
                 images.size());
    images.resize(kMaxImages);
  }
  const fs::path folder = folder_ / (is_ema ? kEmaSamples : kSamples);
  try {
    fs::create_directories(folder);
    const fs::path partial = temporary_path_in(folder);
    write_images(partial, step, images);
    fs::rename(partial, numbered(folder, step));
  } catch (const std::exception& error) {
    spdlog::warn("cannot log the images to TensorBoard: {}", error.what());
  }
}

std::vector<fs::path> NewImages::written() const {
  std::vector<fs::path> images;
  for (const auto& [path, time] : scan()) {
    if (!before_.contains(path) || before_.at(path) != time) images.push_back(path);
  }
  return images;
}

std::map<fs::path, fs::file_time_type> NewImages::scan() const {
  std::map<fs::path, fs::file_time_type> times;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder_, absent)) {
    if (entry.path().extension() == ".png" && entry.is_regular_file(absent))
      times[entry.path()] = entry.last_write_time(absent);
  }
  return times;
}

}  // namespace runtime
