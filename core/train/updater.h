#pragma once

#include <optional>

#include "step/recompute.h"
#include "train/job.h"
#include "train/loss_scale.h"
#include "train/optimizer.h"

namespace runtime {

// Over the global batch and all ranks; the tensors are fp64, on the device.
struct StepNumbers {
  at::Tensor counts;  // see Step::counts
  at::Tensor sums;    // the squared gradient norm, then each term's sum
  std::optional<double> loss_scale;
};

// From a batch to new weights.
class Updater {
 public:
  // Sees each of this rank's parameters with its finished gradient, just before its update.
  using Observer = std::function<void(const Parameter&)>;

  // Checks the settings, and allocates nothing.
  explicit Updater(Job& job);

  // Sets the layout up, and loads or initialises the weights.
  void set_up();
  StepNumbers step(const Batch& batch, double rate, const Observer& observer = {});

  // The weights and the optimizer's state.
  std::vector<StateTensor> state();

 private:
  using Chosen = std::vector<Parameter*>;

  void check_update_in_backward() const;
  // This rank's trainable parameters, or those that `first_unit` is the first to use.
  Chosen trainable(std::optional<int32_t> first_unit = std::nullopt) const;
  void open_gradients(int32_t unit);
  // Completes their sums, and returns this rank's share of their squared norm.
  at::Tensor finish_gradients(const Chosen& parameters, const Observer& observer);
  at::Tensor update_unit(int32_t unit, double rate, const Observer& observer);

  // All ranks call this together.
  void skip_update(const Chosen& parameters);

  Job& job_;
  Layout& layout_;
  Optimizer optimizer_;
  std::vector<Recompute> recompute_;
  std::optional<LossScale> loss_scale_;
  int64_t steps_ = 0, updates_ = 0, skipped_in_a_row_ = 0;
};

}  // namespace runtime
