#include "remote/settings.h"

#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include <atomic>
#include <cstring>
#include <random>
#include <thread>

#include "base/error.h"

namespace runtime::remote {
namespace {

constexpr double kFirstPause = 0.1, kLongestPause = 10, kSecondsForFirstAnswer = 8;
constexpr int64_t kSecondsBetweenWarnings = 10;

Settings configured;

fs::path cache_root() {
  if (configured.cache_dir) return *configured.cache_dir;
  for (const auto& [variable, below] :
       {std::pair("XDG_CACHE_HOME", "runtime"), {"HOME", ".cache/runtime"}}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && *folder != '\0') return fs::path(folder) / below;
  }
  refuse("remote.cache_dir must be set, since neither XDG_CACHE_HOME nor HOME is");
}

}  // namespace

void configure(const Settings& settings) {
  configured = settings;
}

const Settings& settings() {
  return configured;
}

fs::path cache_folder(const char* name) {
  const fs::path folder = cache_root() / name;
  std::error_code reported_below;
  fs::create_directories(folder.parent_path(), reported_below);
  if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
    fail("{}: cannot create it: {}; set remote.cache_dir to a writable folder", folder.string(),
         std::strerror(errno));
  }
  return folder;
}

bool Backoff::pause(const std::string& problem, bool has_answered, double at_least) {
  using Seconds = std::chrono::duration<double>;
  const auto now = std::chrono::steady_clock::now();
  if (!first_failure_) first_failure_ = now;
  const double limit =
      std::min(configured.retry_seconds, has_answered ? INFINITY : kSecondsForFirstAnswer);
  const double left = limit - Seconds(now - *first_failure_).count();
  if (left <= 0) return false;
  // Ranks that were throttled together must not return together.
  std::random_device entropy;
  const double pause = std::min(kLongestPause, std::ldexp(kFirstPause, failures_++)) *
                       std::uniform_real_distribution(0.5, 1.0)(entropy);
  // In an outage, every thread's request fails.
  static std::atomic<int64_t> warned_at = INT64_MIN / 2;
  const auto second = static_cast<int64_t>(Seconds(now.time_since_epoch()).count());
  const bool warns = second - warned_at >= kSecondsBetweenWarnings;
  if (warns) warned_at = second;
  spdlog::log(warns ? spdlog::level::warn : spdlog::level::debug,
              "{}; trying again for up to {:.0f} s", problem, left);
  std::this_thread::sleep_for(Seconds(std::min(left, std::max(pause, at_least))));
  return true;
}

}  // namespace runtime::remote
