// Bars on the terminal.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "telemetry/metrics.h"

namespace indicators {
class ProgressBar;
}

namespace runtime {

class Bar {
 public:
  explicit Bar(int64_t total);
  ~Bar();

  // False while the last drawing is recent.
  bool is_due(int64_t done) const;
  void draw(int64_t done, const std::string& text);

 private:
  int64_t total_;
  std::unique_ptr<indicators::ProgressBar> bar_;
  std::chrono::steady_clock::time_point drawn_;
};

// Of training, with the loss, the speed and the time left.
class Progress {
 public:
  explicit Progress(int64_t total_steps) : total_steps_(total_steps), bar_(total_steps) {}

  void show(const StepMetrics& metrics);

 private:
  int64_t total_steps_;
  Bar bar_;
  // Sums in which older steps fade.
  double steps_ = 0, seconds_ = 0, tokens_ = 0;
};

// Of a download. Without a terminal, it logs a line now and then.
class DownloadProgress {
 public:
  explicit DownloadProgress(int64_t total_bytes);

  void show(int64_t bytes);

 private:
  int64_t total_bytes_, shown_bytes_ = -1;
  std::optional<int64_t> first_bytes_;  // which an earlier process may have brought
  std::optional<Bar> bar_;
  std::chrono::steady_clock::time_point began_, logged_;
};

}  // namespace runtime
