#pragma once

#include "run/trainer.h"
#include "tasks/task.h"

namespace runtime {

// Runs the model's `sample` task on the weights that are being trained. It only reads them.
class TrainingSampler : public Trainer::Sampler {
 public:
  explicit TrainingSampler(Job& job);

  void check() override;
  bool has_sampled(int64_t step) const override;
  std::vector<fs::path> sample(int64_t step) override;

 private:
  fs::path folder_of(int64_t step) const;
  Task::Weights current_weights() const;

  Job& job_;
  const Model model_;  // It may have networks that training lacks, such as a decoder.
};

}  // namespace runtime
