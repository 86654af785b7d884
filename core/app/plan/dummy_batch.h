// A dry run's batches repeat one sample of the largest shape.
#pragma once

#include "data/loader.h"

namespace runtime {

class DummyBatch {
 public:
  // `sizes` gives the model's named dimensions. If it is empty, the dataset may supply the sample.
  DummyBatch(const Experiment& experiment, const Model& model,
             const std::map<std::string, int64_t>& sizes);

  const Sample& sample() const { return sample_; }
  int64_t tokens() const { return static_cast<int64_t>(counts_.tokens); }
  // Returns text such as "input_ids [1024], labels [1024]".
  std::string describe() const;

  int64_t global_samples() const;
  // Returns the bytes that the data workers hold for a rank with `samples` samples per step.
  int64_t bytes_read_ahead(int64_t samples) const;
  // Returns the micro-batch sizes of the busiest data-parallel rank.
  std::vector<int64_t> micro_batch_sizes(const TrainSettings& train, const Mesh& mesh) const;
  Batch batch(std::span<const int64_t> sizes) const;

 private:
  PlannedSamples global_batch(const BatchPlanner& planner) const;

  const TrainSettings& train_;
  int64_t workers_ = 0;
  const Blueprint& model_;
  Sample sample_;
  Counts counts_;
  mutable std::map<int64_t, MicroBatch> packed_;  // by size
};

}  // namespace runtime
