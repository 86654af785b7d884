// Cuts the run's samples into global batches, and deals each out to ranks and micro-batches.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "data/order.h"
#include "settings/settings.h"

namespace runtime {

struct PlannedSample {
  int64_t position;  // in the run
  int64_t index;     // in the dataset
  int64_t length;
};

using PlannedSamples = std::vector<PlannedSample>;

class BatchPlanner {
 public:
  using Length = std::function<int64_t(int64_t index)>;
  using Cost = std::function<double(int64_t length)>;

  // `train` gives the batch sizes. Batches go on for ever, unless there is an `end` position.
  BatchPlanner(const TrainSettings& train, SampleOrder order, Length length, Cost cost,
               std::optional<int64_t> end = std::nullopt);

  int64_t epoch_size() const { return order_.epoch_size(); }
  // The global batch that starts at `position`; empty at the end.
  PlannedSamples batch_at(int64_t position);
  // Refuses a token budget that one of the first samples exceeds, so that a run does not fail
  // midway.
  void check_budgets();
  // The steps needed to get through `samples` samples.
  int64_t steps_for(int64_t samples);
  // One share's micro-batches. Every share has the same number of them, empty ones if need be.
  std::vector<PlannedSamples> deal(PlannedSamples batch, int share, int shares) const;

 private:
  std::vector<PlannedSamples> cut_micro_batches(const PlannedSamples& samples) const;
  void check_fits(const PlannedSample& sample, const char* key,
                  std::optional<int64_t> max_tokens) const;

  const TrainSettings& train_;
  SampleOrder order_;
  Length length_;
  Cost cost_;
  int64_t end_;
};

}  // namespace runtime
