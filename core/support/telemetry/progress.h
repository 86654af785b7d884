// Progress bars on the terminal.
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

  // Returns false if the bar was redrawn recently.
  bool is_due(int64_t done) const;
  void draw(int64_t done, const std::string& text);

 private:
  int64_t total_;
  std::unique_ptr<indicators::ProgressBar> bar_;
  std::chrono::steady_clock::time_point drawn_;
};

// Shows the progress of training, with the loss, the throughput and the time left.
class Progress {
 public:
  explicit Progress(int64_t total_steps) : total_steps_(total_steps), bar_(total_steps) {}

  void show(const StepMetrics& metrics);

 private:
  int64_t total_steps_;
  Bar bar_;
  // These sums decay exponentially, so recent steps count most.
  double steps_ = 0, seconds_ = 0, tokens_ = 0;
};

// Shows the progress of a download or an index. Without a terminal, it periodically logs a line
// that starts with `opening`.
class ByteProgress {
 public:
  ByteProgress(std::string opening, int64_t total_bytes);

  void show(int64_t bytes);

 private:
  std::string opening_;
  int64_t total_bytes_, shown_bytes_ = -1;
  std::optional<int64_t> first_bytes_;  // may include an earlier process's work
  std::optional<Bar> bar_;
  std::chrono::steady_clock::time_point began_, logged_;
};

// Shows the progress of a command on rank 0. Without a terminal, it periodically logs a line.
class CountProgress {
 public:
  // The total may be unknown. With no `unit`, such as "samples", it shows only a percentage.
  CountProgress(std::string command, std::optional<int64_t> total, const char* unit);

  void show(int64_t done);

 private:
  std::string command_;
  std::optional<int64_t> total_;
  const char* unit_;
  std::optional<Bar> bar_;
  std::chrono::steady_clock::time_point began_;
  std::optional<std::chrono::steady_clock::time_point> logged_;
};

}  // namespace runtime
