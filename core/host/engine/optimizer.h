// AdamW, Adam and SGD on the pieces that this rank stores, with the moving average of the weights
// in the same pass. It knows nothing of strategies.
#pragma once

#include "checkpoint/state.h"
#include "model/model.h"
#include "ops/fused_update.h"

namespace runtime {

// Each parameter's factor on the learning rate, by optimizer.lr_scale.
std::vector<double> lr_scales(const OptimizerSettings& settings, const Model& model);

class Optimizer {
 public:
  // Checks the settings. The state is allocated at the first update.
  Optimizer(const OptimizerSettings& settings, const EmaSettings& ema, const Model& model,
            const Parameters& parameters, const Device& device);

  // An fp32 scalar. `gradient_norm` is over all ranks, on the device, and only read when clipping.
  at::Tensor clip_factor(const at::Tensor& gradient_norm) const;
  // `update` counts from 0. See apply_updates for `gradient_factor`.
  void update(const std::vector<Parameter*>& parameters, int64_t update, double lr,
              const at::Tensor& gradient_factor);

  static constexpr std::array kRoles{"first_moment", "second_moment"};
  // Whether some rank has that state for the parameter.
  bool keeps(std::string_view role, const Parameter& parameter) const;
  // This rank's.
  State state();

  bool has_ema() const { return ema_decay_.has_value(); }
  // Starts each trainable parameter's average at its weight.
  void start_ema();
  State ema_state() const;

 private:
  struct Slot {
    const Parameter* parameter;
    double lr_scale = 1;
    double decay;
    at::Tensor first_moment, second_moment, ema;
  };

  void allocate_state(Slot& slot) const;
  kernels::Update numbers(const Slot& slot, int64_t update, double lr) const;

  const OptimizerSettings& settings_;
  const Device& device_;
  std::optional<double> ema_decay_;
  std::vector<Slot> slots_;  // by parameter
};

}  // namespace runtime
