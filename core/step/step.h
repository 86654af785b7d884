// One global batch through the model, unit by unit.
#pragma once

#include "data/loader.h"
#include "step/pass.h"

namespace runtime {

class Step {
 public:
  // Places in counts().
  static constexpr int64_t kTokens = 0, kFlops = 1, kFirstTermCount = 2;

  Step(const Model& model, Layout& layout, const Batch& batch, RandomKey key, bool training);

  // Forward through all micro-batches, and backward too when training.
  void run();

  // On the device, in fp64. Over the global batch.
  const at::Tensor& counts();
  // Each term's sum over this rank's share of the work.
  const at::Tensor& loss_sums() const { return loss_sums_; }

 private:
  // A micro-batch between its first forward pass and its last backward pass.
  struct InFlight {
    PassInputs inputs;
    Carry carry, gradients;
    std::map<int32_t, UnitRecord> records;
  };

  void forward(size_t micro_batch, int32_t unit, int32_t next_unit);
  void backward(size_t micro_batch, int32_t unit, int32_t next_unit);
  at::Tensor loss_gradient(const LossValues& loss);
  void notify(int32_t kind, size_t micro_batch, int32_t unit, int32_t next_unit) const;

  const Model& model_;
  Layout& layout_;
  const Batch& batch_;
  RandomKey key_;
  bool training_;
  at::Tensor counts_, loss_sums_;
  Work counting_;
  std::map<size_t, InFlight> in_flight_;
};

}  // namespace runtime
