#pragma once

#include "checkpoint/best.h"
#include "model/model.h"

namespace runtime {

// Follows a run's validation results, for its best checkpoint and for early stopping.
class BestResult {
 public:
  // Checks checkpoint.best_metric against the metrics that the model has.
  BestResult(const HostConfig& config, const Blueprint& model);

  // Adds the results that an earlier launch has left in metrics.jsonl.
  void read_earlier(const fs::path& metrics_file);
  void add(const ValidationMetrics& metrics);

  const Criterion& criterion() const { return record_.criterion; }
  // Describes the latest result.
  const ValidationRecord& record() const { return record_; }
  bool has_run_out_of_patience() const;

  void log_early_stop(int64_t step) const;
  // Names the best result, and its checkpoint among `checkpoints`.
  void log_best(const std::vector<fs::path>& checkpoints) const;

 private:
  void add(int64_t step, Scores scores);

  const HostConfig& config_;
  ValidationRecord record_;
  Scores best_;
  std::optional<double> cost_to_beat_;  // for early stopping
  int64_t results_ = 0, without_improvement_ = 0;
};

}  // namespace runtime
