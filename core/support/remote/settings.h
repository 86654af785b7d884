// Holds [remote]. It is process-wide, since plugins open URLs without saying for which run.
#pragma once

#include <chrono>
#include <optional>

#include "base/file.h"

namespace runtime::remote {

struct Settings {
  std::optional<fs::path> cache_dir;
  int64_t cache_bytes = int64_t{20} << 30;
  double retry_seconds = 300;
};

// Call this before any other thread uses a URL.
void configure(const Settings& settings);
const Settings& settings();
// Creates the cache's folder `name` if it is missing. Only its owner may read it.
fs::path cache_folder(const char* name);

// Paces the retries of one request, for up to remote.retry_seconds after its first failure.
class Backoff {
 public:
  // Sleeps before the next attempt, and returns false if there is to be none. `at_least` is the
  // pause that the server has asked for. A server that has never answered is more likely misnamed
  // than busy, and gets less time.
  bool pause(const std::string& problem, bool has_answered, double at_least = 0);

 private:
  std::optional<std::chrono::steady_clock::time_point> first_failure_;
  int failures_ = 0;
};

}  // namespace runtime::remote
