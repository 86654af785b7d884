// The batches of a dry run: one sample of the largest shape, over and over.
#pragma once

#include "data/loader.h"

namespace runtime {

class DummyBatch {
 public:
  // `sizes` are those of the model's named dimensions. Without any, the dataset may supply the
  // sample.
  DummyBatch(const Experiment& experiment, const Model& model,
             const std::map<std::string, int64_t>& sizes);

  int64_t tokens() const { return static_cast<int64_t>(counts_.tokens); }
  // "input_ids [1024], labels [1024]"
  std::string describe() const;

  int64_t global_samples() const;
  // What the data workers hold for a rank that gets so many samples a step.
  int64_t bytes_read_ahead(int64_t samples) const;
  // The samples in each micro-batch of the busiest of so many shares.
  std::vector<int64_t> micro_batch_sizes(int shares) const;
  Batch batch(std::span<const int64_t> sizes) const;

 private:
  BatchPlanner planner() const;

  const TrainSettings& train_;
  int64_t workers_;
  const Blueprint& model_;
  Sample sample_;
  Counts counts_;
  mutable std::map<int64_t, MicroBatch> packed_;  // by size
};

}  // namespace runtime
