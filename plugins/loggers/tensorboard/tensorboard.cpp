// Writes a run's tensorboard/ folder: a file of metrics for each launch, and below it a file of
// images or texts for each step that was sampled.
#include <unistd.h>

#include <ctime>
#include <map>
#include <utility>

#include <runtime/kit/files.hpp>
#include <runtime/logger.hpp>

#include "event_file.h"

namespace tensorboard {
namespace {

constexpr int64_t kMaxImageBytes = 1 << 25, kMaxTextBytes = 1 << 20;

// TensorBoard reads a folder's files in the order of their names.
fs::path numbered(const fs::path& folder, int64_t number) {
  return folder / rt::text("events.out.tfevents.", rt::files::padded(number, 10), ".runtime");
}

// Lists the event files that this plugin wrote, by number.
std::map<int64_t, fs::path> files_in(const fs::path& folder) {
  std::map<int64_t, fs::path> files;
  for (const std::string& name : rt::files::names_in(folder)) {
    const std::string stem = fs::path(name).stem();
    const int64_t number = std::strtoll(&stem[stem.rfind('.') + 1], nullptr, 10);
    if (folder / name == numbered(folder, number)) files[number] = folder / name;
  }
  return files;
}

class TensorBoard {
 public:
  static constexpr const char* name = "tensorboard";
  static constexpr const char* summary =
      "Writes the metrics, the settings and samples to tensorboard/ in run.dir";
  static std::vector<rt::Option> options() { return {}; }

  TensorBoard(const rt::Options& /*options*/, const rt::Run& run)
      : folder_(run.folder / "tensorboard"), settings_(run.settings), first_step_(run.step + 1) {
    if (run.task.empty()) truncate_after(run.step);
  }

  void metrics(int64_t step, std::span<const rt_named_value> values) {
    // After a failed write, the next call starts a new file.
    std::optional<EventFile> file = std::exchange(metrics_, std::nullopt);
    if (!file) {
      fs::create_directory(folder_);
      const auto earlier = files_in(folder_);
      const int64_t next = earlier.empty() ? 0 : earlier.rbegin()->first + 1;
      file.emplace(numbered(folder_, std::max<int64_t>(next, std::time(nullptr))));
      file->restart_at(first_step_);
      // TensorBoard shows only the first hyperparameters of a folder.
      if (earlier.empty()) file->add_hyperparameters(settings_);
    }
    file->add_scalars(step, values);
    first_step_ = step + 1;
    metrics_ = std::move(file);
  }

  void images(int64_t step, const std::string& group, const std::vector<fs::path>& files) const {
    write_samples(step, group, files,
                  [&](EventFile& events, const std::string& tag, const rt::files::InputFile& file) {
                    const std::string png =
                        file.size() <= kMaxImageBytes ? file.read(0, file.size()) : "";
                    if (is_png(png)) return events.add_image(step, tag, png);
                    rt::warn(file.path().string(),
                             " is not logged to TensorBoard: expected a PNG of at most ",
                             kMaxImageBytes >> 20, " MiB");
                  });
  }

  void texts(int64_t step, const std::string& group, const std::vector<fs::path>& files) const {
    write_samples(step, group + "-text", files,
                  [&](EventFile& events, const std::string& tag, const rt::files::InputFile& file) {
                    events.add_text(step, tag, file.read(0, std::min(file.size(), kMaxTextBytes)));
                  });
  }

  void flush() {
    if (metrics_) metrics_->sync();
  }

 private:
  // TensorBoard follows only the last file of a folder, so samples must not go beside the metrics.
  void write_samples(int64_t step, const std::string& group, const std::vector<fs::path>& files,
                     const auto& add) const {
    const fs::path folder = folder_ / group, partial = folder / rt::text(".", getpid(), ".partial");
    fs::create_directories(folder);
    EventFile events(partial);
    for (const fs::path& file : files)
      add(events, "samples/" + file.stem().string(), rt::files::InputFile(file));
    fs::rename(partial, numbered(folder, step));
  }

  // Removes the data of later steps, which are about to be repeated.
  void truncate_after(int64_t step) const {
    for (const auto& [time, path] : files_in(folder_)) {
      if (!EventFile::truncate_after(path, step)) fs::remove(path);
    }
    for (const std::string& group : rt::files::names_in(folder_)) {
      for (const auto& [own_step, path] : files_in(folder_ / group)) {
        if (group.starts_with("samples") && own_step > step) fs::remove(path);
      }
    }
  }

  fs::path folder_;
  std::span<const rt_setting> settings_;
  int64_t first_step_;
  std::optional<EventFile> metrics_;
};

}  // namespace
}  // namespace tensorboard

RT_LOGGER_PLUGIN(tensorboard::TensorBoard)
