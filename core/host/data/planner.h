// Cuts the run's samples into global batches, and distributes each over ranks and micro-batches.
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

  // `train` gives the batch sizes. Without an `end` position, the batches never end.
  BatchPlanner(const TrainSettings& train, SampleOrder order, Length length, Cost cost,
               std::optional<int64_t> end = std::nullopt);

  int64_t epoch_size() const { return order_.epoch_size(); }
  // Returns the global batch that starts at `position`, which is empty at the end.
  PlannedSamples batch_at(int64_t position);
  // Throws if one of the first samples exceeds a token budget, so that a run fails early.
  void check_budgets();
  // Returns the number of steps that consume `samples` samples.
  int64_t steps_for(int64_t samples);
  // Returns one share's micro-batches. Empty ones are added so that all shares have equally many.
  std::vector<PlannedSamples> distribute(PlannedSamples batch, int share, int shares) const;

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
