#pragma once

#include <optional>

#include "checkpoint/manifest.h"
#include "data/loader.h"
#include "device/readback.h"
#include "engine/layout.h"
#include "engine/loss_scale.h"
#include "engine/optimizer.h"
#include "quantise/quantiser.h"
#include "settings/settings.h"
#include "telemetry/metrics.h"

namespace runtime {

// Holds a step's totals over the global batch, as fp64 tensors on the device.
struct StepNumbers {
  at::Tensor counts;  // see Step::counts
  at::Tensor sums;    // the squared gradient norm, then Step::totals
  Readback sums_readback;
  std::optional<double> loss_scale;
};

// Copies StepNumbers to the CPU asynchronously.
class StepReadback {
 public:
  explicit StepReadback(const StepNumbers& numbers)
      : counts_(numbers.counts), sums_(numbers.sums_readback), loss_scale_(numbers.loss_scale) {}

  // Waits for the copy, and fills in the metrics.
  void fill(const Model& model, StepMetrics& metrics) const;

 private:
  Readback counts_, sums_;
  std::optional<double> loss_scale_;
};

// Runs the forward and backward passes on a batch, reduces the gradients and updates the weights.
class TrainStep {
 public:
  // An observer sees each of this rank's parameters with its final gradient, before the update.
  using Observer = std::function<void(const Parameter&)>;

  // Checks the settings, and allocates nothing.
  TrainStep(const HostConfig& config, Layout& layout, Quantiser& quantiser);

  // Call one of these after Layout::set_up(). start_from_scratch() loads model.from or initialises
  // the weights. restore() follows the loading of a checkpoint.
  void start_from_scratch();
  void restore(int64_t steps, const UpdateCounters& counters);

  // Step (step.h) runs the passes, and Optimizer (optimizer.h) applies the update.
  StepNumbers step(const Batch& batch, double lr, const Observer& observer = {});
  // The device skips an update whose gradient is not finite. This waits to learn whether it did,
  // and then counts and reports the skip. All ranks call it together, or else the next step does.
  void settle();

  // Call these two only after settle().
  State state(bool weights_only);
  UpdateCounters counters() const;
  Optimizer& optimizer() { return optimizer_; }

 private:
  // Holds one step's gradient norms, on the device.
  struct Norms {
    std::vector<int32_t> parameters;  // those of which this rank has the first copy
    Tensors squares;                  // their squared norms, in order
    std::optional<Readback> sums;     // see StepNumbers
    int64_t step = 0;
  };

  void check_update_in_backward() const;

  void open_gradients(int32_t unit);
  // Finishes reducing the group's gradients, and records this rank's share of their squared norms.
  void finish_gradients(UpdateGroup& group, const Observer& observer);
  void update_unit(int32_t unit, double lr, const Observer& observer);
  // Updates the model's state from the step's totals, unless the gradient norm is not finite.
  void update_state(const at::Tensor& totals, const at::Tensor& norm);
  void count_skipped_step();
  // Returns the parameter nearest to the loss whose gradient was not finite.
  const Parameter& find_non_finite_parameter();

  const HostConfig& config_;
  const Model& model_;
  Layout& layout_;
  Quantiser& quantiser_;
  Optimizer optimizer_;
  std::vector<Recompute> recompute_;
  std::optional<LossScale> loss_scale_;
  Norms current_, unsettled_;
  int64_t steps_ = 0, updates_ = 0, skipped_in_a_row_ = 0;
};

}  // namespace runtime
