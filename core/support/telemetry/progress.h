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

}  // namespace runtime
