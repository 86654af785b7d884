// A Trial is a short run of the plugin under test, entirely on the calling thread.
#pragma once

#include "check/checks.h"
#include "engine/train_step.h"
#include "run/job.h"

namespace runtime {

class Trial {
 public:
  // Lists the sample numbers in each micro-batch.
  using Grouping = std::vector<std::vector<int64_t>>;

  Trial(const Invocation& config, const World& world);

  const Model& model() const { return job_->model; }
  const Samples& samples() const { return *dataset_.samples(); }
  // Numbers past the end of the dataset wrap around.
  Sample read(int64_t number) const;
  // Returns each trainable parameter's gradient, by name. The weights do not change.
  std::map<std::string, at::Tensor> step(const Grouping& micro_batches = {{0, 1, 2}});

 private:
  Experiment experiment_;
  std::unique_ptr<Job> job_;
  TrainStep train_step_;
  Dataset dataset_;
};

}  // namespace runtime
