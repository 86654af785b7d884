#include "engine/step.h"

#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include "device/span.h"
#include "telemetry/event_log.h"

namespace runtime {
namespace {

// Returns the same values as a leaf of a new autograd graph.
at::Tensor as_leaf(const at::Tensor& tensor) {
  return tensor.detach().requires_grad_(tensor.requires_grad());
}

}  // namespace

Step::Step(Layout& layout, Quantiser& quantiser, const Batch& batch, RandomKey key,
           const Training* training)
    : model_(layout.model()),
      layout_(layout),
      strategies_(layout),
      context_{layout, strategies_, &quantiser},
      batch_(batch),
      key_(key),
      training_(training),
      loss_sums_(
          at::zeros({std::ssize(batch.counts.terms)}, layout.device().options(at::kDouble))) {
  std::vector<double> counts{batch.counts.tokens, batch.counts.flops, batch.counts.skipped};
  counts.insert(counts.end(), batch.counts.terms.begin(), batch.counts.terms.end());
  counts_ = to_device(host_tensor(counts));
  counting_ = layout.communicator().along(kSampleAxes).all_reduce(counts_);
}

const at::Tensor& Step::counts() {
  counting_.wait();
  return counts_;
}

void Step::run() {
  const auto& strategies = layout_.strategies();
  const auto scheduler =
      std::ranges::find_if(strategies, [](const Strategy& s) { return s.api.run_step != nullptr; });
  scheduler != strategies.end() ? scheduler->call(&rt_strategy_api::run_step, "run_step", this)
                                : run_in_order();
}

void Step::run_in_order() {
  // Run forward through all units, then backward through those that have a backward pass.
  const auto units = static_cast<int32_t>(model_.blueprint().units.size());
  std::vector<int32_t> order(units);
  std::iota(order.begin(), order.end(), 0);
  for (int32_t unit = units - 1; is_training() && unit >= 0; --unit) {
    if (model_.has_backward(unit)) order.push_back(unit);
  }
  for (int32_t micro_batch = 0; micro_batch < micro_batch_count(); ++micro_batch) {
    const int32_t afterwards = micro_batch + 1 < micro_batch_count() ? 0 : -1;
    for (int32_t i = 0; i < std::ssize(order); ++i) {
      const int32_t next = i + 1 < std::ssize(order) ? order[i + 1] : afterwards;
      i < units ? forward(micro_batch, order[i], next) : backward(micro_batch, order[i], next);
    }
    finish(micro_batch);
  }
}

Step::InFlight& Step::state_of(int32_t micro_batch) {
  return in_flight_
      .try_emplace(micro_batch, batch_.micro_batches.at(micro_batch), key_, is_training(), context_)
      .first->second;
}

Carry& Step::carry(int32_t micro_batch, int32_t side) {
  return side == RT_CARRY_GRADIENT ? state_of(micro_batch).gradients : state_of(micro_batch).values;
}

void Step::notify(int32_t kind, int32_t micro_batch, int32_t unit, int32_t next_unit) const {
  const char* pass = kind == RT_BEFORE_FORWARD    ? "forward"
                     : kind == RT_BEFORE_BACKWARD ? "backward"
                                                  : nullptr;
  if (pass != nullptr) layout_.recorder().enter_unit(pass, model_.blueprint().units[unit].name);
  layout_.notify({.kind = kind,
                  .unit = unit,
                  .next_unit = next_unit,
                  .backward_follows = is_training() && model_.has_backward(unit) ? 1 : 0,
                  .last_micro_batch = micro_batch + 1 == micro_batch_count() ? 1 : 0});
  if (pass == nullptr) return;
  log_event(pass, {{"unit", {model_.blueprint().units[unit].name}},
                   {"micro_batch", {int64_t{micro_batch}}},
                   {"micro_batches_held", {std::ssize(in_flight_)}}});
}

void Step::forward(int32_t micro_batch, int32_t unit, int32_t next_unit) {
  if (!layout_.has_unit(unit)) fail("unit {} belongs to another stage", unit);
  InFlight& state = state_of(micro_batch);
  const bool recording = is_training() && model_.has_backward(unit);
  // The last unit's backward pass comes next, so recomputing it would save nothing.
  const bool is_last = unit + 1 == std::ssize(model_.blueprint().units);
  const Recompute recompute = recording && !is_last ? training_->recompute[unit] : Recompute::kNone;
  UnitRecord record;
  for (const char* key : reads_of(model_.blueprint().units[unit])) {
    if (!state.values.contains(key)) fail("the carry lacks {}, which unit {} reads", key, unit);
    record.inputs[key] = as_leaf(state.values[key]);
  }
  if (recompute == Recompute::kSelective) record.tape.mode = Tape::kKeep;

  const Span span("forward", model_.blueprint().units[unit].name);
  notify(RT_BEFORE_FORWARD, micro_batch, unit, next_unit);
  {
    const c10::AutoGradMode autograd(recording);
    Pass::run(unit, state.inputs, record);
  }
  for (const auto& [term, values, replicas] : record.losses) {
    loss_sums_[term].add_(values.detach().sum(at::kDouble), 1.0 / replicas);
  }
  for (const auto& [key, tensor] : record.outputs) state.values[key] = as_leaf(tensor);
  if (recompute != Recompute::kNone) record.drop_graph();
  notify(RT_AFTER_FORWARD, micro_batch, unit, next_unit);
  if (recording) state.records[unit] = std::move(record);
}

void Step::backward(int32_t micro_batch, int32_t unit, int32_t next_unit) {
  InFlight& state = state_of(micro_batch);
  if (!state.records.contains(unit)) fail("unit {} has no forward pass to go back through", unit);
  state.values.clear();
  const Span span("backward", model_.blueprint().units[unit].name);
  training_->before_backward(unit);
  notify(RT_BEFORE_BACKWARD, micro_batch, unit, next_unit);
  {
    UnitRecord record = std::move(state.records.extract(unit).mapped());
    if (!record.has_graph) Pass::run(unit, state.inputs, record);
    differentiate(record, state.gradients);
  }
  // Fused layers wrote directly into the gradient buffers. Add the other operators' gradients.
  for (const int32_t index : parameters_of(model_.blueprint().units[unit]))
    layout_.parameter(index).collect_gradient();
  notify(RT_AFTER_BACKWARD, micro_batch, unit, next_unit);
  training_->after_backward(unit);
}

// Takes the gradients of the unit's outputs from the carry, and adds those of its inputs.
void Step::differentiate(const UnitRecord& record, Carry& gradients) {
  Tensors roots = record.tape.collectives, seeds;
  for (const at::Tensor& root : roots) seeds.push_back(root.detach());  // A root has no elements.
  for (const auto& [key, output] : record.outputs) {
    const auto gradient = gradients.extract(key);
    if (gradient.empty() || !output.requires_grad()) continue;
    roots.push_back(output);
    seeds.push_back(gradient.mapped());
  }
  for (const LossValues& loss : record.losses) {
    if (!loss.values.requires_grad()) continue;
    roots.push_back(loss.values);
    seeds.push_back(loss_gradient(loss));
  }
  run_backward(roots, seeds);
  for (const auto& [key, input] : record.inputs) {
    if (!input.grad().defined()) continue;
    at::Tensor& sum = gradients[key];
    sum = sum.defined() ? sum.add(input.grad()) : input.grad();
  }
}

// The loss is the sum of all ranks' shares, so gradients are summed and never averaged.
at::Tensor Step::loss_gradient(const LossValues& loss) {
  const double weight =
      model_.blueprint().terms[loss.term].weight * training_->loss_scale / loss.replicas;
  const at::Tensor count = counts()[kFirstTermCount + loss.term].clamp_min(1);
  return count.reciprocal().mul(weight).to(loss.values.dtype()).expand(loss.values.sizes());
}

}  // namespace runtime
