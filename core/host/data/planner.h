// Cuts the run's samples into global batches, and distributes each over ranks and micro-batches.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "data/data_order.h"
#include "settings/settings.h"

namespace runtime {

using PlannedSamples = std::vector<PlannedSample>;

class BatchPlanner {
 public:
  using Cost = std::function<double(int64_t length)>;

  // `train` gives the batch sizes.
  BatchPlanner(const TrainSettings& train, Cost cost) : train_(train), cost_(std::move(cost)) {}

  // Takes the next global batch, which is empty at the end.
  PlannedSamples take_batch(DataOrder& order) const;
  // Throws if one of the first samples exceeds a token budget, so that a run fails early. It looks
  // at no more than `count`.
  void check_budgets(DatasetOrder& order, int64_t count) const;
  // Returns the number of steps that consume `samples` samples.
  int64_t steps_for(DataOrder order, int64_t samples) const;
  // Returns one share's micro-batches. Empty ones are added so that all shares have equally many.
  std::vector<PlannedSamples> distribute(PlannedSamples batch, int share, int shares) const;

 private:
  std::vector<PlannedSamples> cut_micro_batches(const PlannedSamples& samples) const;
  void check_fits(const PlannedSample& sample, const char* key,
                  std::optional<int64_t> max_tokens) const;

  const TrainSettings& train_;
  Cost cost_;
};

}  // namespace runtime
