#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "base/file.h"
#include "telemetry/metrics.h"
#include "telemetry/progress.h"
#include "telemetry/tensorboard.h"

namespace runtime {

// Tells the user, metrics.jsonl and TensorBoard how the run is going. Only rank 0 has one.
class Reporter {
 public:
  struct Options {
    fs::path run_folder;
    int64_t resumed_step;  // -1 for a new run
    int64_t total_steps, every_steps;
    bool with_tensorboard;
  };

  // Appends to metrics.jsonl. TensorBoard drops the steps after `resumed_step`.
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
  std::optional<TensorBoard> tensorboard_;
  std::optional<Progress> progress_;
};

inline fs::path metrics_file(const fs::path& run_folder) {
  return run_folder / "metrics.jsonl";
}
// Returns once all that was reported is on disk. Any thread may call it.
void sync_reports(const fs::path& run_folder);

std::string to_json(const ValidationMetrics& metrics);
void log_validation(const ValidationMetrics& metrics);

}  // namespace runtime
