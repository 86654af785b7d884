#include "engine/optimizer.h"

#include <ATen/ops/ones.h>
#include <ATen/ops/zeros_like.h>

#include <cmath>

namespace runtime {

Optimizer::Optimizer(const OptimizerSettings& settings, const EmaSettings& ema, const Model& model,
                     const Parameters& parameters, const Device& device)
    : settings_(settings), device_(device), ema_decay_(ema.decay) {
  for (const Parameter& parameter : parameters)
    slots_.push_back({.parameter = &parameter, .decay = settings.weight_decay});
  for (const std::string& pattern : settings.no_decay) {
    for (const size_t index : model.matching(settings.section(), "no_decay", pattern))
      slots_[index].decay = 0;
  }
  const std::vector<double> scales = lr_scales(settings, model);
  for (size_t index = 0; index < scales.size(); ++index) slots_[index].lr_scale = scales[index];
  if (std::ranges::none_of(parameters, &Parameter::trainable))
    model.settings().refuse("freeze", "it leaves nothing to train");
}

std::vector<double> lr_scales(const OptimizerSettings& settings, const Model& model) {
  std::vector<double> by_parameter(model.blueprint().parameters.size(), 1);
  // Apply the shortest pattern first, so that the longest wins. Ties go to the last in byte order.

  std::map<std::pair<size_t, std::string>, double> factors;
  for (const auto& [pattern, factor] : settings.lr_scale)
    factors[{pattern.size(), pattern}] = factor;
  for (const auto& [pattern, factor] : factors) {
    for (const size_t index : model.matching(settings.section(), "lr_scale", pattern.second)) {
      by_parameter[index] = factor;
    }
  }
  return by_parameter;
}

bool Optimizer::keeps(std::string_view role, const Parameter& parameter) const {
  return parameter.trainable && (settings_.algorithm != OptimizerSettings::kSgd ||
                                 (role == kRoles[0] && settings_.momentum != 0));
}

void Optimizer::allocate_state(Slot& slot) const {
  const Parameter& parameter = *slot.parameter;
  if (slot.first_moment.defined() || !parameter.present) return;
  if (keeps(kRoles[0], parameter)) slot.first_moment = at::zeros_like(parameter.master);
  if (keeps(kRoles[1], parameter)) slot.second_moment = at::zeros_like(parameter.master);
}

kernels::Update Optimizer::numbers(const Slot& slot, int64_t update, double lr) const {
  const auto single = [](double x) { return static_cast<float>(x); };
  lr *= slot.lr_scale;
  const bool decouples = settings_.algorithm == OptimizerSettings::kAdamW;
  kernels::Update numbers{.adam = settings_.algorithm != OptimizerSettings::kSgd,
                          .coupled_decay = single(decouples ? 0 : slot.decay),
                          .weight_scale = single(decouples ? 1 - lr * slot.decay : 1),
                          .step_size = single(lr),
                          .first_decay = single(settings_.momentum),
                          .first_gain = 1,
                          .ema_gain = single(1 - ema_decay_.value_or(1))};
  if (numbers.adam) {
    const auto count = static_cast<double>(update + 1);
    numbers.step_size = single(lr / (1 - std::pow(settings_.betas[0], count)));
    numbers.first_decay = single(settings_.betas[0]);
    numbers.first_gain = single(1 - settings_.betas[0]);
    numbers.second_decay = single(settings_.betas[1]);
    numbers.second_gain = single(1 - settings_.betas[1]);
    numbers.second_correction = single(1 / std::sqrt(1 - std::pow(settings_.betas[1], count)));
    numbers.eps = single(settings_.eps);
  }
  return numbers;
}

at::Tensor Optimizer::clip_factor(const at::Tensor& gradient_norm) const {
  if (settings_.clip_norm == 0) return at::ones({}, device_.options(at::kFloat));
  // The 1e-6 matches torch.nn.utils.clip_grad_norm_.
  return gradient_norm.add(1e-6).reciprocal().mul(settings_.clip_norm).clamp_max(1).to(at::kFloat);
}

void Optimizer::update(const std::vector<Parameter*>& parameters, int64_t update, double lr,
                       const at::Tensor& gradient_factor) {
  std::vector<TensorUpdate> updates;
  for (const Parameter* parameter : parameters) {
    if (parameter->pieces.empty()) continue;
    Slot& slot = slots_[parameter->index];
    allocate_state(slot);
    updates.push_back({numbers(slot, update, lr), parameter->master, parameter->master_gradient,
                       slot.first_moment, slot.second_moment, parameter->working, slot.ema});
  }
  apply_updates(updates, gradient_factor);
}

State Optimizer::state() {
  for (Slot& slot : slots_) allocate_state(slot);
  State state;
  for (const auto& [parameter, factor, decay, first, second, ema] : slots_) {
    if (first.defined()) state.push_back({kRoles[0], parameter, first});
    if (second.defined()) state.push_back({kRoles[1], parameter, second});
  }
  return state;
}

void Optimizer::start_ema() {
  for (Slot& slot : slots_) {
    if (!has_ema() || !slot.parameter->trainable || !slot.parameter->present) continue;
    // The EMA is fp32, since in bf16 a relative change of 1e-4 would round to zero.
    slot.ema = slot.parameter->master.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true);
  }
}

State Optimizer::ema_state() const {
  State state;
  for (const Slot& slot : slots_) {
    if (slot.ema.defined()) state.push_back({kEmaRole, slot.parameter, slot.ema});
  }
  return state;
}

}  // namespace runtime
