// A short run of the plugin under test, all on the calling thread.
#pragma once

#include "check/checks.h"
#include "engine/train_step.h"
#include "run/job.h"

namespace runtime {

class Trial {
 public:
  // The numbers of the samples in each micro-batch.
  using Grouping = std::vector<std::vector<int64_t>>;

  Trial(const Invocation& config, const World& world);

  const Model& model() const { return job_->model; }
  const Dataset& dataset() const { return dataset_; }
  // Numbers past the dataset's end start again.
  Sample read(int64_t number) const;
  // Gives each trainable parameter's gradient, by name. The weights stay as they are.
  std::map<std::string, at::Tensor> step(const Grouping& micro_batches = {{0, 1, 2}});

 private:
  Experiment experiment_;
  std::unique_ptr<Job> job_;
  TrainStep train_step_;
  const Dataset& dataset_;
};

}  // namespace runtime
