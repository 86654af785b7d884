#include "train/optimizer.h"

#include <ATen/ops/ones.h>
#include <ATen/ops/zeros_like.h>

#include <cmath>

namespace runtime {

Optimizer::Optimizer(const Section& settings, const Section& ema, const Model& model,
                     const Parameters& parameters)
    : name_(settings.get<std::string>("name")),
      betas_(settings.list<double>("betas")),
      eps_(settings.get<double>("eps")),
      momentum_(settings.get<double>("momentum")),
      clip_norm_(settings.get<double>("clip_norm")),
      average_decay_(ema.find<double>("decay")) {
  if (betas_.size() != 2) {
    settings.refuse("betas", "got {}, expected two numbers, such as [0.9, 0.98]", betas_);
  }
  if (momentum_ != 0 && name_ != "sgd") {
    settings.refuse("momentum", "it is for sgd; {} takes betas instead", name_);
  }
  for (const Parameter& parameter : parameters) {
    slots_.push_back({.parameter = &parameter, .decay = settings.get<double>("weight_decay")});
  }
  apply_patterns(settings, model);
  if (std::ranges::none_of(parameters, &Parameter::trainable))
    model.settings().refuse("freeze", "it leaves nothing to train");
}

void Optimizer::apply_patterns(const Section& settings, const Model& model) {
  for (const std::string& pattern : settings.list<std::string>("no_decay")) {
    for (const size_t index : model.matching(settings, "no_decay", pattern))
      slots_[index].decay = 0;
  }
  const std::vector<double> factors = rate_factors(settings, model);
  for (size_t index = 0; index < factors.size(); ++index)
    slots_[index].rate_factor = factors[index];
}

std::vector<double> rate_factors(const Section& settings, const Model& model) {
  std::vector<double> by_parameter(model.blueprint().parameters.size(), 1);
  // Shortest first, so that the longest wins; among equals, the last in bytewise order.
  const auto& table = settings.get<Value::Table>("lr_scale");
  std::map<std::pair<size_t, std::string>, double> factors;
  for (size_t i = 0; i < table.names.size(); ++i) {
    factors[{table.names[i].size(), table.names[i]}] = table.values[i].get<double>();
  }
  for (const auto& [pattern, factor] : factors) {
    for (const size_t index : model.matching(settings, "lr_scale", pattern.second)) {
      by_parameter[index] = factor;
    }
  }
  return by_parameter;
}

bool Optimizer::keeps(std::string_view role, const Parameter& parameter) const {
  return parameter.trainable && (name_ != "sgd" || (role == kRoles[0] && momentum_ != 0));
}

void Optimizer::allocate_state(Slot& slot) const {
  const Parameter& parameter = *slot.parameter;
  if (slot.first_moment.defined() || !parameter.present) return;
  if (keeps(kRoles[0], parameter)) slot.first_moment = at::zeros_like(parameter.master);
  if (keeps(kRoles[1], parameter)) slot.second_moment = at::zeros_like(parameter.master);
}

kernels::Update Optimizer::numbers(const Slot& slot, int64_t update, double rate) const {
  const auto single = [](double x) { return static_cast<float>(x); };
  rate *= slot.rate_factor;
  kernels::Update numbers{.adam = name_ != "sgd",
                          .coupled_decay = single(name_ == "adamw" ? 0 : slot.decay),
                          .weight_scale = single(name_ == "adamw" ? 1 - rate * slot.decay : 1),
                          .step_size = single(rate),
                          .first_decay = single(momentum_),
                          .first_gain = 1,
                          .average_gain = single(1 - average_decay_.value_or(1))};
  if (numbers.adam) {
    const auto count = static_cast<double>(update + 1);
    numbers.step_size = single(rate / (1 - std::pow(betas_[0], count)));
    numbers.first_decay = single(betas_[0]);
    numbers.first_gain = single(1 - betas_[0]);
    numbers.second_decay = single(betas_[1]);
    numbers.second_gain = single(1 - betas_[1]);
    numbers.second_correction = single(1 / std::sqrt(1 - std::pow(betas_[1], count)));
    numbers.eps = single(eps_);
  }
  return numbers;
}

at::Tensor Optimizer::clip_factor(const at::Tensor& gradient_norm) const {
  if (clip_norm_ == 0) return at::ones({}, device().options(at::kFloat));
  // The 1e-6 is torch.nn.utils.clip_grad_norm_'s.
  return gradient_norm.add(1e-6).reciprocal().mul(clip_norm_).clamp_max(1).to(at::kFloat);
}

void Optimizer::update(const std::vector<Parameter*>& parameters, int64_t update, double rate,
                       const at::Tensor& gradient_factor) {
  std::vector<TensorUpdate> updates;
  for (const Parameter* parameter : parameters) {
    if (parameter->pieces.empty()) continue;
    Slot& slot = slots_[parameter->index];
    allocate_state(slot);
    updates.push_back({numbers(slot, update, rate), parameter->master, parameter->master_gradient,
                       slot.first_moment, slot.second_moment, parameter->working, slot.average});
  }
  apply_updates(updates, gradient_factor);
}

State Optimizer::state() {
  for (Slot& slot : slots_) allocate_state(slot);
  State state;
  for (const auto& [parameter, factor, decay, first, second, average] : slots_) {
    if (first.defined()) state.push_back({kRoles[0], parameter, first});
    if (second.defined()) state.push_back({kRoles[1], parameter, second});
  }
  return state;
}

void Optimizer::start_averages() {
  for (Slot& slot : slots_) {
    if (!averages() || !slot.parameter->trainable || !slot.parameter->present) continue;
    // In bf16, a step of 1e-4 of the way would round to nothing.
    slot.average = slot.parameter->master.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true);
  }
}

State Optimizer::average_state() const {
  State state;
  for (const Slot& slot : slots_) {
    if (slot.average.defined()) state.push_back({kAverageRole, slot.parameter, slot.average});
  }
  return state;
}

}  // namespace runtime
