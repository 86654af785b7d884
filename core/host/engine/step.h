// A Step runs one global batch through the model, unit by unit.
#pragma once

#include "base/handle.h"
#include "data/loader.h"
#include "engine/pass.h"
#include "ops/deferred.h"
#include "settings/settings.h"

namespace runtime {

// Holds what a step needs for the backward pass.
struct Training {
  const std::vector<Recompute>& recompute;
  double loss_scale = 1;
  // These run before and after each unit's backward pass, outside the strategies' events.
  std::function<void(int32_t unit)> before_backward, after_backward;
  // This runs when the step has nothing more to add to a parameter's gradient, possibly twice.
  std::function<void(const Parameter&)> after_gradient;
};

class Step : public rt_step {
 public:
  // These are indices into counts().
  static constexpr int64_t kTokens = 0, kFlops = 1, kSkipped = 2, kFirstTermCount = 3;

  // If `training` is null, only the forward pass runs.
  Step(Layout& layout, Quantiser& quantiser, const Batch& batch, RandomKey key,
       const Training* training);

  // Runs the micro-batches one after the other, unless a strategy schedules them.
  void run();

  // Returns the counts over the global batch, in fp64 on the device.
  const at::Tensor& counts();
  // Returns the totals over this rank's share of the batch; see Blueprint::start_of_sum.
  const at::Tensor& totals() const { return totals_; }
  // Returns this rank's rows for the row metrics, outside training.
  const MetricRows& metric_rows() const { return metric_rows_; }

  // A strategy builds its schedule, such as a pipeline's, from these calls.
  int32_t micro_batch_count() const { return static_cast<int32_t>(batch_.micro_batches.size()); }
  bool is_training() const { return training_ != nullptr; }
  bool recomputes() const;
  void forward(int32_t micro_batch, int32_t unit, int32_t next_unit);
  void backward(int32_t micro_batch, int32_t unit, int32_t next_unit);
  // These are the halves of `backward`. The second computes the linear layers' weight gradients.
  void backward_inputs(int32_t micro_batch, int32_t unit, int32_t next_unit);
  void backward_weights(int32_t micro_batch, int32_t unit, int32_t next_unit);
  Carry& carry(int32_t micro_batch, int32_t side);
  void finish(int32_t micro_batch);

 private:
  // Holds a micro-batch from its first forward pass to its last backward pass.
  struct InFlight {
    InFlight(const MicroBatch& batch, RandomKey key, bool training, const PassContext& context)
        : inputs(batch, key, training, context) {}

    PassInputs inputs;
    Carry values, gradients;
    std::map<int32_t, UnitRecord> records;
    std::map<int32_t, DeferredWork> weight_gradients;
  };
  struct Visit {
    int32_t micro_batch, unit, next_unit;
    bool is_last;  // No later visit adds to the unit's gradients.
  };

  void run_in_order();
  InFlight& state_of(int32_t micro_batch);
  Visit visit(int32_t micro_batch, int32_t unit, int32_t next_unit) const {
    return {micro_batch, unit, next_unit, micro_batch + 1 == micro_batch_count()};
  }
  // Runs `body` between the events of a backward pass.
  void visit_backward(const char* pass, const Visit& visit, const std::function<void()>& body);
  UnitRecord take_graph(int32_t micro_batch, int32_t unit);
  void differentiate(const UnitRecord& record, const Visit& visit);
  void announce_gradient(const Parameter& parameter, int32_t unit) const;
  void add_to_loss(const LossValues& loss, const at::Tensor& values);
  at::Tensor loss_gradient(const LossValues& loss);
  // `pass` names the pass that begins, and is null at its end.
  void notify(int32_t kind, const Visit& visit, const char* pass = nullptr) const;

  const Model& model_;
  Layout& layout_;
  StrategyChain strategies_;
  PassContext context_;
  const Batch& batch_;
  RandomKey key_;
  const Training* training_;
  at::Tensor counts_, totals_;
  MetricRows metric_rows_;
  Work counting_;
  std::map<int32_t, InFlight> in_flight_;
};

}  // namespace runtime
