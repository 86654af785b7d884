#include "report/dashboard.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <ctime>
#include <utility>

#include "base/error.h"
#include "base/paths.h"
#include "base/text.h"

namespace runtime {
namespace {

constexpr size_t kMaxPictures = 64, kMaxPictureBytes = 1 << 25;
constexpr std::string_view kPrefix = "events.out.tfevents.", kSuffix = ".runtime";
// TensorBoard follows only the last file of a folder, so sampling must not write beside training.
constexpr const char *kSamples = "samples", *kSamplesOfAverages = "samples-ema";

// TensorBoard reads a folder's files in the order of their names.
fs::path numbered(const fs::path& folder, int64_t number) {
  return folder / fmt::format("{}{:010}{}", kPrefix, number, kSuffix);
}

// Only our own files.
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

void write_pictures(const fs::path& path, int64_t step, const std::vector<fs::path>& pictures) {
  EventFile file(path);
  for (const fs::path& picture : pictures) {
    const std::string png =
        fs::file_size(picture) <= kMaxPictureBytes ? read_file(picture, kMaxPictureBytes) : "";
    if (is_png(png)) {
      file.add_picture(step, "samples/" + picture.stem().string(), png);
    } else {
      spdlog::warn("TensorBoard does not get {}, which is no PNG of at most {}", picture.string(),
                   format_bytes(kMaxPictureBytes));
    }
  }
}

}  // namespace

void Dashboard::go_back_to(int64_t step) {
  first_step_ = step + 1;
  for (const auto& [time, path] : files_in(folder_)) {
    if (!EventFile::cut_after(path, step)) fs::remove(path);
  }
  for (const char* samples : {kSamples, kSamplesOfAverages}) {
    for (const auto& [own_step, path] : files_in(folder_ / samples)) {
      if (own_step > step) fs::remove(path);
    }
  }
}

void Dashboard::add_metrics(int64_t step,
                            const std::vector<std::pair<std::string, double>>& values) {
  // After a failed write, the next call starts a new file.
  std::optional<EventFile> file = std::exchange(metrics_, std::nullopt);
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

void Dashboard::sync() const {
  const auto files = files_in(folder_);
  if (!files.empty()) OutputFile(files.rbegin()->second, /*append=*/true).sync();
}

void Dashboard::set_pictures(int64_t step, bool of_averages, std::vector<fs::path> pictures) const {
  if (pictures.empty()) return;
  // An overview, such as a grid, has no number.
  std::ranges::stable_partition(pictures, [](const fs::path& picture) {
    return picture.stem().string().find_first_of("0123456789") == std::string::npos;
  });
  if (pictures.size() > kMaxPictures) {
    spdlog::info("TensorBoard gets the first {} of {} pictures", kMaxPictures, pictures.size());
    pictures.resize(kMaxPictures);
  }
  const fs::path folder = folder_ / (of_averages ? kSamplesOfAverages : kSamples);
  try {
    fs::create_directories(folder);
    const fs::path partial = own_name_in(folder);
    write_pictures(partial, step, pictures);
    fs::rename(partial, numbered(folder, step));
  } catch (const std::exception& error) {
    spdlog::warn("TensorBoard gets no pictures: {}", error.what());
  }
}

std::vector<fs::path> PictureWatch::written() const {
  std::vector<fs::path> pictures;
  for (const auto& [path, time] : look()) {
    if (!before_.contains(path) || before_.at(path) != time) pictures.push_back(path);
  }
  return pictures;
}

std::map<fs::path, fs::file_time_type> PictureWatch::look() const {
  std::map<fs::path, fs::file_time_type> times;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder_, absent)) {
    if (entry.path().extension() == ".png" && entry.is_regular_file(absent))
      times[entry.path()] = entry.last_write_time(absent);
  }
  return times;
}

}  // namespace runtime
