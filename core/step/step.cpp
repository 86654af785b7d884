#include "step/step.h"

#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include "layers/differentiable.h"

namespace runtime {

Step::Step(const Model& model, Layout& layout, const Batch& batch, RandomKey key, bool training)
    : model_(model),
      layout_(layout),
      batch_(batch),
      key_(key),
      training_(training),
      loss_sums_(at::zeros({std::ssize(batch.counts.terms)}, device().options(at::kDouble))) {
  std::vector<double> counts{batch.counts.tokens, batch.counts.flops};
  counts.insert(counts.end(), batch.counts.terms.begin(), batch.counts.terms.end());
  counts_ = to_device(host_tensor(counts));
  counting_ = layout.communicator().along(kSampleAxes).all_reduce(counts_);
}

const at::Tensor& Step::counts() {
  counting_.wait();
  return counts_;
}

void Step::run() {
  // Forward through all units, then back through those that have a backward pass.
  const auto units = static_cast<int32_t>(model_.blueprint().units.size());
  std::vector<int32_t> order(units);
  std::iota(order.begin(), order.end(), 0);
  for (int32_t unit = units - 1; training_ && unit >= 0; --unit) {
    if (model_.has_backward(unit)) order.push_back(unit);
  }
  for (size_t micro_batch = 0; micro_batch < batch_.micro_batches.size(); ++micro_batch) {
    const int32_t afterwards = micro_batch + 1 < batch_.micro_batches.size() ? 0 : -1;
    for (int32_t i = 0; i < std::ssize(order); ++i) {
      const int32_t next = i + 1 < std::ssize(order) ? order[i + 1] : afterwards;
      i < units ? forward(micro_batch, order[i], next) : backward(micro_batch, order[i], next);
    }
    in_flight_.erase(micro_batch);
  }
}

void Step::notify(int32_t kind, size_t micro_batch, int32_t unit, int32_t next_unit) const {
  layout_.notify({.kind = kind,
                  .unit = unit,
                  .next_unit = next_unit,
                  .backward_follows = training_ && model_.has_backward(unit) ? 1 : 0,
                  .last_micro_batch = micro_batch + 1 == batch_.micro_batches.size() ? 1 : 0});
}

void Step::forward(size_t micro_batch, int32_t unit, int32_t next_unit) {
  if (!in_flight_.contains(micro_batch)) {
    in_flight_.emplace(micro_batch, InFlight{{batch_.micro_batches[micro_batch], key_, training_}});
  }
  InFlight& state = in_flight_.at(micro_batch);
  const bool recording = training_ && model_.has_backward(unit);
  // Detached, so that each unit has a graph of its own.
  Carry inputs;
  for (const char* key : reads_of(model_.blueprint().units[unit])) {
    const at::Tensor& carried = state.carry.at(key);
    inputs[key] = carried.detach().requires_grad_(carried.requires_grad());
  }

  notify(RT_BEFORE_FORWARD, micro_batch, unit, next_unit);
  UnitRecord record;
  {
    const c10::AutoGradMode autograd(recording);
    record = Pass::run(model_, layout_, unit, state.inputs, std::move(inputs));
  }
  for (const auto& [term, values, holders] : record.losses) {
    loss_sums_[term].add_(values.detach().sum(at::kDouble), 1.0 / holders);
  }
  notify(RT_AFTER_FORWARD, micro_batch, unit, next_unit);

  for (const auto& [key, tensor] : record.outputs) state.carry[key] = tensor;
  if (recording) state.records[unit] = std::move(record);
}

// The loss is the sum of all ranks' shares, so their gradients only ever need summing.
at::Tensor Step::loss_gradient(const LossValues& loss) {
  const double weight = model_.blueprint().terms[loss.term].weight / loss.holders;
  const at::Tensor count = counts()[kFirstTermCount + loss.term].clamp_min(1);
  return count.reciprocal().mul(weight).to(loss.values.dtype()).expand(loss.values.sizes());
}

void Step::backward(size_t micro_batch, int32_t unit, int32_t next_unit) {
  InFlight& state = in_flight_.at(micro_batch);
  state.carry.clear();
  notify(RT_BEFORE_BACKWARD, micro_batch, unit, next_unit);
  const UnitRecord record = std::move(state.records.extract(unit).mapped());

  Tensors roots, gradients;
  for (const auto& [key, output] : record.outputs) {
    const auto gradient = state.gradients.extract(key);
    if (gradient.empty() || !output.requires_grad()) continue;
    roots.push_back(output);
    gradients.push_back(gradient.mapped());
  }
  for (const LossValues& loss : record.losses) {
    if (!loss.values.requires_grad()) continue;
    roots.push_back(loss.values);
    gradients.push_back(loss_gradient(loss));
  }
  run_backward(roots, gradients);

  for (const auto& [key, input] : record.inputs) {
    if (!input.grad().defined()) continue;
    at::Tensor& sum = state.gradients[key];
    sum = sum.defined() ? sum.add(input.grad()) : input.grad();
  }
  // Fused layers wrote straight into the buffers; this is what other operators left.
  for (const int32_t index : parameters_of(model_.blueprint().units[unit])) {
    const Parameter& parameter = layout_.parameter(index);
    if (!parameter.value.grad().defined()) continue;
    parameter.gradient.add_(std::exchange(parameter.value.mutable_grad(), at::Tensor()));
  }
  notify(RT_AFTER_BACKWARD, micro_batch, unit, next_unit);
}

}  // namespace runtime
