#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "base/file.h"
#include "report/dashboard.h"
#include "report/metrics.h"
#include "report/progress.h"

namespace runtime {

// Tells the user, metrics.jsonl and TensorBoard how the run is going. Only rank 0 has one.
class Reporter {
 public:
  // Appends to `file`.
  Reporter(const fs::path& file, int64_t total_steps, int64_t every_steps,
           std::optional<Dashboard> dashboard);

  void report(const StepMetrics& metrics);
  void report(const ValidationMetrics& metrics);

 private:
  void append(const std::string& text);
  void write_line(const nlohmann::ordered_json& line);

  fs::path path_;
  std::optional<OutputFile> file_;  // closed after a failed write
  uintmax_t whole_bytes_ = 0;       // up to the end of its last line
  int64_t total_steps_;
  int64_t every_steps_;
  std::optional<Dashboard> dashboard_;
  std::optional<Progress> progress_;
};

std::string to_json(const ValidationMetrics& metrics);
void log_validation(const ValidationMetrics& metrics);

}  // namespace runtime
