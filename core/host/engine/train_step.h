#pragma once

#include <optional>

#include "checkpoint/manifest.h"
#include "data/loader.h"
#include "device/readback.h"
#include "engine/layout.h"
#include "engine/loss_scale.h"
#include "engine/optimizer.h"
#include "engine/recompute.h"
#include "quantise/quantiser.h"
#include "telemetry/metrics.h"

namespace runtime {

// Over the global batch and all ranks; the tensors are fp64, on the device.
struct StepNumbers {
  at::Tensor counts;  // see Step::counts
  at::Tensor sums;    // the squared gradient norm, then each term's sum
  Readback sums_readback;
  std::optional<double> loss_scale;
};

// The same, on their way to the host.
class StepReadback {
 public:
  explicit StepReadback(const StepNumbers& numbers)
      : counts_(numbers.counts), sums_(numbers.sums_readback), loss_scale_(numbers.loss_scale) {}

  // Waits for them.
  void fill(const Model& model, StepMetrics& metrics) const;

 private:
  Readback counts_, sums_;
  std::optional<double> loss_scale_;
};

// From a batch to new weights.
class TrainStep {
 public:
  // Sees each of this rank's parameters with its finished gradient, just before its update.
  using Observer = std::function<void(const Parameter&)>;

  // Checks the settings, and allocates nothing.
  TrainStep(const HostConfig& config, Layout& layout, Quantiser& quantiser);

  // One of these follows the layout's set-up. The first loads model.from, or initialises; the
  // second is for when the state has been loaded.
  void start_afresh();
  void restore(int64_t steps, const UpdateCounters& counters);

  StepNumbers step(const Batch& batch, double lr, const Observer& observer = {});
  // The device skips a step whose gradient is not finite by itself. This waits to hear whether it
  // did, and then counts and reports that. All ranks call it together; the next step does if need
  // be.
  void settle();

  // These two are for a settled step.
  State state(bool weights_only);
  UpdateCounters counters() const;
  Optimizer& optimizer() { return optimizer_; }

 private:
  // One step's gradient norms, on the device.
  struct Norms {
    std::vector<int32_t> parameters;  // of which this rank has the first copy
    Tensors squares;                  // theirs, in order
    std::optional<Readback> sums;     // see StepNumbers
    int64_t step = 0;
  };

  void check_update_in_backward() const;

  void open_gradients(int32_t unit);
  // Completes their sums, and notes this rank's share of their squared norms.
  void finish_gradients(const UpdateGroup& group, const Observer& observer);
  void update_unit(int32_t unit, double lr, const Observer& observer);
  void count_skipped_step();
  // Of the parameters whose gradient was not finite, the nearest to the loss.
  const Parameter& find_culprit();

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
