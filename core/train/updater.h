#pragma once

#include <optional>

#include "device/readback.h"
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
  // The device skips a step whose gradient is not finite by itself. This waits to hear whether it
  // did, and then counts and reports that. All ranks call it together; the next step does if need
  // be.
  void settle();

  // The weights and the optimizer's state.
  std::vector<StateTensor> state();

 private:
  using Chosen = std::vector<Parameter*>;

  // One step's gradient norms, on the device.
  struct Norms {
    std::vector<int32_t> parameters;  // of which this rank has the first copy
    Tensors squares;                  // theirs, in order
    std::optional<Readback> sums;     // see StepNumbers
  };

  void check_update_in_backward() const;
  // This rank's trainable parameters, or those that `first_unit` is the first to use.
  Chosen trainable(std::optional<int32_t> first_unit = std::nullopt) const;
  void open_gradients(int32_t unit);
  // Completes their sums, and notes this rank's share of their squared norms.
  void finish_gradients(const Chosen& parameters, const Observer& observer);
  void update_unit(int32_t unit, double rate, const Observer& observer);
  void count_skipped_step();
  // Of the parameters whose gradient was not finite, the nearest to the loss.
  const Parameter& find_culprit();

  Job& job_;
  Layout& layout_;
  Optimizer optimizer_;
  std::vector<Recompute> recompute_;
  std::optional<LossScale> loss_scale_;
  Norms current_, unsettled_;
  int64_t steps_ = 0, settled_steps_ = 0, updates_ = 0, skipped_in_a_row_ = 0;
};

}  // namespace runtime
