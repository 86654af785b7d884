#pragma once

#include "model/model.h"
#include "quantise/history.h"
#include "quantise/linear.h"
#include "quantise/statistics.h"

namespace runtime {

// Holds the state of a rank's FP8 and FP4 layers over a run.
class Quantiser {
 public:
  Quantiser(const HostConfig& config, const Model& model, const Device& device, int rank);

  // Returns the format for `linear` with these weights, or nullopt to keep the compute dtype. A
  // weight that is no parameter is null.
  std::optional<LinearFormat> format(int32_t unit, const std::vector<const Parameter*>& parameters,
                                     RandomKey key);

  // Amax values and statistics are recorded only between these two calls. `step` counts from 1.
  void begin_step(int64_t step);
  void end_step(Group& all, const at::Tensor& gradient_norm);

  const std::vector<std::optional<QuantisedLayer>>& layers() const { return layers_; }
  State state() const { return history_ ? history_->state() : State(); }
  void load(Checkpoint& checkpoint) {
    if (history_) history_->load(checkpoint);
  }

 private:
  const Blueprint& model_;
  int rank_;
  std::vector<std::optional<QuantisedLayer>> layers_;  // by unit
  std::set<int32_t> weights_;                          // the quantised weights
  std::optional<History> history_;
  std::optional<int64_t> statistics_interval_;
  fs::path statistics_file_;

  int64_t step_ = 0;  // 0 between steps
  std::optional<Statistics> statistics_;
  std::map<std::pair<int32_t, int32_t>, std::optional<BothWays>> kept_casts_;  // by unit and weight
};

}  // namespace runtime
