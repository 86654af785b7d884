// AdamW, Adam and SGD on the pieces that this rank stores, with the moving average of the weights
// in the same pass. It knows nothing of strategies.
#pragma once

#include "checkpoint/state.h"
#include "model/model.h"
#include "train/update.h"

namespace runtime {

// Each parameter's factor on the learning rate, by optimizer.lr_scale.
std::vector<double> rate_factors(const Section& settings, const Model& model);

class Optimizer {
 public:
  // Checks the settings. The state is allocated at the first update.
  Optimizer(const Section& settings, const Section& ema, const Model& model,
            const Parameters& parameters);

  // An fp32 scalar. `gradient_norm` is over all ranks, on the device, and only read when clipping.
  at::Tensor clip_factor(const at::Tensor& gradient_norm) const;
  // `update` counts from 0. See apply_updates for `gradient_factor`.
  void update(const std::vector<Parameter*>& parameters, int64_t update, double rate,
              const at::Tensor& gradient_factor);

  static constexpr std::array kRoles{"first_moment", "second_moment"};
  // Whether some rank has that state for the parameter.
  bool keeps(std::string_view role, const Parameter& parameter) const;
  // This rank's.
  State state();

  bool averages() const { return average_decay_.has_value(); }
  // Starts each trainable parameter's average at its weight.
  void start_averages();
  State average_state() const;

 private:
  struct Slot {
    const Parameter* parameter;
    double rate_factor = 1;
    double decay;
    at::Tensor first_moment, second_moment, average;
  };

  void apply_patterns(const Section& settings, const Model& model);
  void allocate_state(Slot& slot) const;
  kernels::Update numbers(const Slot& slot, int64_t update, double rate) const;

  std::string name_;
  std::vector<double> betas_;
  double eps_, momentum_, clip_norm_;
  std::optional<double> average_decay_;
  std::vector<Slot> slots_;  // by parameter
};

}  // namespace runtime
