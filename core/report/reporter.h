#pragma once

#include <optional>
#include <string>

#include "base/file.h"
#include "report/metrics.h"
#include "report/progress.h"

namespace runtime {

// Tells the user, and metrics.jsonl, how the run is going. Only rank 0 has one.
class Reporter {
 public:
  // Appends to `file`.
  Reporter(const fs::path& file, int64_t total_steps, int64_t every_steps);

  void report(const StepMetrics& metrics);
  void report(const ValidationMetrics& metrics);

 private:
  void write_line(const std::string& json);

  OutputFile file_;
  int64_t total_steps_;
  int64_t every_steps_;
  std::optional<Progress> progress_;
};

std::string to_json(const ValidationMetrics& metrics);
void log_validation(const ValidationMetrics& metrics);

}  // namespace runtime
