// Runs AdamW, Adam or SGD on this rank's shards, and updates the EMA in the same kernel. It is
// independent of the strategies.
#pragma once

#include "checkpoint/state.h"
#include "model/model.h"
#include "ops/fused_update.h"

namespace runtime {

// Returns each parameter's learning rate multiplier, from optimizer.lr_scale.
std::vector<double> lr_scales(const OptimizerSettings& settings, const Model& model);

class Optimizer {
 public:
  // Checks the settings. The state is allocated at the first update.
  Optimizer(const OptimizerSettings& settings, const EmaSettings& ema, const Model& model,
            const Parameters& parameters, const Device& device);

  // Returns the clipping factor as an fp32 scalar. `gradient_norm` is the global norm, on the
  // device.
  at::Tensor clip_factor(const at::Tensor& gradient_norm) const;
  // Applies update number `update`, counted from 0. See apply_updates for `gradient_factor`.
  void update(const std::vector<Parameter*>& parameters, int64_t update, double lr,
              const at::Tensor& gradient_factor);

  static constexpr std::array kRoles{"first_moment", "second_moment"};
  // Returns true if some rank keeps that moment for the parameter.
  bool keeps(std::string_view role, const Parameter& parameter) const;
  // Returns this rank's moments.
  State state();

  bool has_ema() const { return ema_decay_.has_value(); }
  // Initialises each trainable parameter's EMA from its weight.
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
