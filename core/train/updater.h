#pragma once

#include <optional>

#include "checkpoint/manifest.h"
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

// The same, on their way to the host.
class StepReadback {
 public:
  explicit StepReadback(const StepNumbers& numbers)
      : counts_(numbers.counts), sums_(numbers.sums), loss_scale_(numbers.loss_scale) {}

  // Waits for them.
  void fill(const Job& job, StepMetrics& metrics) const;

 private:
  Readback counts_, sums_;
  std::optional<double> loss_scale_;
};

// From a batch to new weights.
class Updater {
 public:
  // Sees each of this rank's parameters with its finished gradient, just before its update.
  using Observer = std::function<void(const Parameter&)>;

  // Checks the settings, and allocates nothing.
  Updater(const Experiment& experiment, Layout& layout);

  // One of these follows the layout's set-up. The first loads model.from, or initialises; the
  // second is for when the state has been loaded.
  void start_afresh();
  void restore(int64_t steps, const UpdateCounters& counters);

  StepNumbers step(const Batch& batch, double rate, const Observer& observer = {});
  // The device skips a step whose gradient is not finite by itself. This waits to hear whether it
  // did, and then counts and reports that. All ranks call it together; the next step does if need
  // be.
  void settle();

  // These two are for a settled step.
  State state(bool weights_only);
  UpdateCounters counters() const;
  Optimizer& optimizer() { return optimizer_; }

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

  const Experiment& experiment_;
  const Model& model_;
  Layout& layout_;
  Optimizer optimizer_;
  std::vector<Recompute> recompute_;
  std::optional<LossScale> loss_scale_;
  Norms current_, unsettled_;
  int64_t steps_ = 0, settled_steps_ = 0, updates_ = 0, skipped_in_a_row_ = 0;
};

}  // namespace runtime
