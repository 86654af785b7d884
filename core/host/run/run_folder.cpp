#include "run/run_folder.h"

#include <spdlog/spdlog.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/checksum.h"
#include "base/text.h"
#include "base/url.h"
#include "checkpoint/folders.h"
#include "comm/store.h"
#include "remote/s3/lease.h"
#include "telemetry/event_log.h"
#include "telemetry/log.h"

namespace runtime {

namespace {

constexpr size_t kMaxConfigBytes = 1 << 24;

// The checksum in the first line identifies a config.toml that a run wrote and nobody edited.
std::string with_heading(const std::string& toml) {
  return fmt::format("# The settings of this run, as runtime resolved them. Checksum: {}\n{}",
                     checksum(toml), toml);
}

}  // namespace

RunFolder::RunFolder(const HostConfig& config, const World& world)
    : config_(config),
      world_(world),
      path_(config.run.dir),
      checkpoint_parent_(config.checkpoint.dir.value_or(default_parent(path_))) {
  add_folder(path_, config.run.locate("dir"));
  if (config.checkpoint.enabled && config.checkpoint.dir &&
      !is_same_folder(path_, checkpoint_parent_)) {
    const std::string setting = config.checkpoint.locate("dir");
    is_s3(checkpoint_parent_) ? add_bucket(checkpoint_parent_, setting)
                              : add_folder(checkpoint_parent_, setting);
  }
  if (world.rank != 0) return;
  found_ = checkpoints_of(path_, checkpoint_parent_);
  if (has_users_config() && !fs::exists(metrics_file()) && found_.empty()) {
    config.run.refuse("dir",
                      "{} was not written by a run, and this one would replace it; rename that "
                      "file, or choose another folder",
                      config_file().string());
  }
}

void RunFolder::add_folder(const fs::path& path, const std::string& setting) {
  const fs::path whole = (fs::absolute(path) / "").lexically_normal().parent_path();
  Folder& folder =
      folders_.emplace_back(path, setting, fmt::format("{}.rescued-{}", whole.string(), getpid()));
  if (world_.rank == 0 && FolderLock::was_used(path))
    folder.lock = std::make_unique<FolderLock>(path, setting);
}

void RunFolder::add_bucket(const std::string& url, const std::string& setting) {
  const bool is_whole_bucket = std::ranges::count(url, '/') == 2;
  Folder& folder = folders_.emplace_back(
      url, setting, fmt::format("{}{}rescued-{}", url, is_whole_bucket ? '/' : '.', getpid()));
  if (world_.rank != 0) return;
  // Holding run.dir proves that the job which last held it has ended.
  const std::string run =
      fmt::format(", for {:?}", fs::weakly_canonical(fs::absolute(path_)).string());
  folder.lock = std::make_unique<remote::s3::Lease>(url, setting, this_holder() + run,
                                                    FolderLock::holder_of(path_) + run);
}

void RunFolder::claim_folders() {
  for (Folder& folder : folders_) {
    if (!folder.lock) folder.lock = std::make_unique<FolderLock>(folder.path, folder.setting);
  }
  if (checkpoints_of(path_, checkpoint_parent_) != found_) {
    refuse("{}: the checkpoints in {} changed while this job was starting; run it again",
           folders_.back().setting, checkpoint_parent_.string());
  }
  for (Folder& folder : folders_) folder.lock->claim();
  if (config_.checkpoint.enabled) delete_unfinished(checkpoint_parent_);
}

void RunFolder::open() {
  if (world_.rank == 0) claim_folders();
  // The other ranks also wait here until rank 0 has claimed the folders.
  const Folder& shared = folders_.back();
  const std::string holder =
      world_.store->broadcast("the lock", shared.lock ? shared.lock->holder() : "");
  if (config_.checkpoint.enabled && world_.rank != 0 &&
      (is_s3(shared.path) ? remote::s3::Lease::holder_of(shared.path)
                          : FolderLock::holder_of(shared.path)) != holder) {
    refuse(
        "{}: {} on {} is not the folder that rank 0 sees; set checkpoint.dir to storage that all "
        "nodes share, under the same path",
        shared.setting, shared.path.string(), host_name());
  }

  fs::create_directories(path_ / "logs");
  log_to_file(path_ / "logs" / fmt::format("rank-{}.log", world_.rank));
  spdlog::debug("rank {} is process {} on {}", world_.rank, getpid(), host_name());
  if (config_.log.events) open_event_log(event_log_path(path_, world_.rank));
}

void RunFolder::check_is_held() const {
  for (const Folder& folder : folders_) {
    if (!folder.lock || !folder.lock->is_lost()) continue;
    // Exit with status 2, so that a launcher does not restart the job.
    refuse("{} was deleted, moved or replaced while this job ran, so it has stopped.{}",
           folder.path.string(),
           config_.checkpoint.enabled
               ? fmt::format(" To resume, name the newest checkpoint of {} in checkpoint.resume",
                             parent_to_save_in().string())
               : "");
  }
}

void RunFolder::refresh_locks() const {
  for (const Folder& folder : folders_) {
    if (folder.lock) folder.lock->refresh();
  }
}

fs::path RunFolder::parent_to_save_in() const {
  const Folder& folder = folders_.back();
  return folder.lock && folder.lock->is_lost() ? folder.rescue : checkpoint_parent_;
}

bool RunFolder::has_users_config() const {
  if (std::error_code unreachable; !fs::exists(config_file(), unreachable)) return false;
  const std::string text = read_file(config_file(), kMaxConfigBytes);
  return text != with_heading(text.substr(text.find('\n') + 1));
}

void RunFolder::record_config(const std::string& toml) const {
  if (has_users_config()) {
    const auto numbered = [&](int number) { return path_ / fmt::format("config-{}.toml", number); };
    int number = 1;
    while (fs::exists(numbered(number))) ++number;
    publish(config_file(), numbered(number));
    spdlog::info("{} may have been edited, so it is kept as {}", config_file().string(),
                 numbered(number).filename().string());
  }
  write_file(config_file(), with_heading(toml));
}

bool RunFolder::cut_metrics_after(int64_t step) const {
  std::ifstream file(metrics_file(), std::ios::binary);
  bool is_validated = false, lacks_newline = false;
  uintmax_t kept_bytes = 0, number = 0;
  std::optional<OutputFile> discarded;
  for (std::string text; std::getline(file, text);) {
    const auto line = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
    const bool has_step = line.is_object() && line.contains("step") && line["step"].is_number();
    ++number;
    if (!has_step && text.find_first_not_of(" \t\r") != std::string::npos) {
      spdlog::warn("{}:{}: expected a JSON object with a step", metrics_file().string(), number);
    }
    // A kill can cut the last line short.
    if (!discarded && (has_step ? line["step"] > step : file.eof())) {
      discarded.emplace(path_ / "logs/discarded-metrics.jsonl", /*append=*/true);
      spdlog::info("{} moves to logs/discarded-metrics.jsonl from line {} on",
                   metrics_file().string(), number);
    }
    if (discarded) {
      discarded->write(text + '\n');
      continue;
    }
    is_validated = is_validated || (has_step && line["step"] == step && line.contains("val_loss"));
    lacks_newline = file.eof();
    kept_bytes += text.size() + 1;
  }
  if (discarded) {
    discarded->sync();
    fs::resize_file(metrics_file(), kept_bytes);
  }
  if (lacks_newline) OutputFile(metrics_file(), /*append=*/true).write("\n");
  return is_validated;
}

}  // namespace runtime
