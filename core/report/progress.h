#pragma once

#include <chrono>
#include <memory>

#include "report/metrics.h"

namespace indicators {
class ProgressBar;
}

namespace runtime {

// A bar on the terminal, with the loss, the speed and the time left.
class Progress {
 public:
  explicit Progress(int64_t total_steps);
  ~Progress();

  void show(const StepMetrics& metrics);

 private:
  int64_t total_steps_;
  std::unique_ptr<indicators::ProgressBar> bar_;
  std::chrono::steady_clock::time_point drawn_;
  // Sums in which older steps fade.
  double steps_ = 0, seconds_ = 0, tokens_ = 0;
};

}  // namespace runtime
