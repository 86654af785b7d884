#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "base/file.h"
#include "telemetry/metrics.h"
#include "telemetry/progress.h"

namespace runtime {

// Tells the user, metrics.jsonl and the loggers how the run is going. Only rank 0 has one.
class Reporter {
 public:
  struct Options {
    fs::path run_folder;
    int64_t total_steps, every_steps;
    std::function<void(int64_t step, const NamedValues&)> pass_on;  // gets each line
  };

  // Appends to metrics.jsonl.
  explicit Reporter(const Options& options);

  void report(const StepMetrics& metrics);
  void report(const ValidationMetrics& metrics);

 private:
  void append(const std::string& text);
  void write_line(const nlohmann::ordered_json& line);

  fs::path path_;
  std::optional<OutputFile> file_;  // closed after a failed write
  uintmax_t whole_bytes_ = 0;       // the size up to the last complete line
  int64_t total_steps_;
  int64_t every_steps_;
  decltype(Options::pass_on) pass_on_;
  std::optional<Progress> progress_;
};

inline fs::path metrics_file(const fs::path& run_folder) {
  return run_folder / "metrics.jsonl";
}
// Returns once metrics.jsonl is on disk. Any thread may call it.
void sync_reports(const fs::path& run_folder);

std::string to_json(const ValidationMetrics& metrics);
void log_validation(const ValidationMetrics& metrics);

}  // namespace runtime
