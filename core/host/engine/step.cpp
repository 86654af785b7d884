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
      totals_(at::zeros({model_.blueprint().total_count()}, layout.device().options(at::kDouble))) {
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
  while (!in_flight_.empty()) finish(in_flight_.begin()->first);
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

bool Step::recomputes() const {
  return is_training() && std::ranges::any_of(training_->recompute, [](Recompute recompute) {
           return recompute != Recompute::kNone;
         });
}

void Step::finish(int32_t micro_batch) {
  const auto state = in_flight_.extract(micro_batch);
  if (!state.empty() && !state.mapped().weight_gradients.empty())
    fail("micro-batch {} was finished before its step_backward_weights", micro_batch);
}

void Step::notify(int32_t kind, const Visit& visit, const char* pass) const {
  const char* name = model_.blueprint().units[visit.unit].name;
  if (pass != nullptr) layout_.recorder().enter_unit(pass, name);
  layout_.notify({.kind = kind,
                  .unit = visit.unit,
                  .next_unit = visit.next_unit,
                  .backward_follows = is_training() && model_.has_backward(visit.unit) ? 1 : 0,
                  .last_micro_batch = visit.is_last ? 1 : 0});
  if (pass == nullptr) return;
  log_event(pass, {{"unit", {name}},
                   {"micro_batch", {int64_t{visit.micro_batch}}},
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
  notify(RT_BEFORE_FORWARD, visit(micro_batch, unit, next_unit), "forward");
  {
    const c10::AutoGradMode autograd(recording);
    Pass::run(unit, state.inputs, record);
  }
  for (const LossValues& loss : record.losses) {
    if (!loss.late.defined()) add_to_loss(loss, loss.values);
  }
  for (const auto& [sum, values, replicas] : std::exchange(record.sums, {})) {
    totals_.narrow(0, model_.blueprint().start_of_sum(sum), values.numel())
        .add_(values, 1.0 / replicas);
  }
  for (const auto& [metric, rows] : record.metric_rows)
    std::ranges::copy(rows, std::back_inserter(metric_rows_[metric]));
  for (const auto& [key, tensor] : record.outputs) state.values[key] = as_leaf(tensor);
  if (recompute != Recompute::kNone) record.drop_graph();
  notify(RT_AFTER_FORWARD, visit(micro_batch, unit, next_unit));
  if (recording) state.records[unit] = std::move(record);
}

void Step::backward(int32_t micro_batch, int32_t unit, int32_t next_unit) {
  const Visit whole = visit(micro_batch, unit, next_unit);
  visit_backward("backward", whole, [&] {
    const UnitRecord record = take_graph(micro_batch, unit);
    DeferredWork deferred;
    const auto deferring =
        record.tape.defers_weight_gradients ? deferred.collect(/*may_run_early=*/true) : nullptr;
    differentiate(record, whole);
    deferred.run();
  });
}

void Step::backward_inputs(int32_t micro_batch, int32_t unit, int32_t next_unit) {
  visit_backward("backward", {micro_batch, unit, next_unit, /*is_last=*/false}, [&] {
    const UnitRecord record = take_graph(micro_batch, unit);
    const auto deferring =
        state_of(micro_batch).weight_gradients[unit].collect(/*may_run_early=*/false);
    differentiate(record, visit(micro_batch, unit, next_unit));
  });
}

void Step::backward_weights(int32_t micro_batch, int32_t unit, int32_t next_unit) {
  auto deferred = state_of(micro_batch).weight_gradients.extract(unit);
  if (deferred.empty()) fail("unit {} has had no step_backward_inputs", unit);
  visit_backward("weight gradient", visit(micro_batch, unit, next_unit),
                 [&] { deferred.mapped().run(); });
}

void Step::visit_backward(const char* pass, const Visit& visit, const std::function<void()>& body) {
  const InFlight& state = state_of(visit.micro_batch);
  if (!is_training() || !layout_.has_unit(visit.unit) ||
      (std::string_view(pass) == "backward" && !state.records.contains(visit.unit)))
    fail("unit {} has no forward pass to go back through", visit.unit);
  const rt_unit& unit = model_.blueprint().units[visit.unit];
  const Span span(pass, unit.name);
  training_->before_backward(visit.unit);
  notify(RT_BEFORE_BACKWARD, visit, pass);
  body();
  // Fused layers wrote directly into the gradient buffers. Add the other operators' gradients.
  for (const int32_t index : parameters_of(unit)) {
    const Parameter& parameter = layout_.parameter(index);
    parameter.collect_gradient();
    if (visit.is_last && parameter.first_unit == visit.unit) training_->after_gradient(parameter);
  }
  notify(RT_AFTER_BACKWARD, visit);
  training_->after_backward(visit.unit);
}

UnitRecord Step::take_graph(int32_t micro_batch, int32_t unit) {
  InFlight& state = state_of(micro_batch);
  state.values.clear();
  UnitRecord record = std::move(state.records.extract(unit).mapped());
  if (!record.has_graph) Pass::run(unit, state.inputs, record);
  return record;
}

void Step::announce_gradient(const Parameter& parameter, int32_t unit) const {
  parameter.collect_gradient();
  layout_.notify({.kind = RT_GRADIENT_READY,
                  .unit = unit,
                  .next_unit = -1,
                  .last_micro_batch = 1,
                  .parameter = parameter.index});
  if (parameter.first_unit == unit) training_->after_gradient(parameter);
}

// Takes the gradients of the unit's outputs from the carry, and adds those of its inputs.
void Step::differentiate(const UnitRecord& record, const Visit& visit) {
  Carry& gradients = state_of(visit.micro_batch).gradients;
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
  const std::span parameters = parameters_of(model_.blueprint().units[visit.unit]);
  Tensors watched;
  if (visit.is_last && layout_.mesh().size() > 1) {
    for (const int32_t index : parameters) watched.push_back(layout_.parameter(index).value);
  }
  run_backward(roots, seeds, watched, [&](size_t i) {
    // The announcement queues behind the parameter's own deferred matmul.
    run_or_defer([this, index = parameters[i], unit = visit.unit] {
      announce_gradient(layout_.parameter(index), unit);
    });
  });
  for (const LossValues& loss : record.losses) {
    if (loss.late.defined()) add_to_loss(loss, loss.late);
  }
  for (const auto& [key, input] : record.inputs) {
    if (!input.grad().defined()) continue;
    at::Tensor& sum = gradients[key];
    sum = sum.defined() ? sum.add(input.grad()) : input.grad();
  }
}

void Step::add_to_loss(const LossValues& loss, const at::Tensor& values) {
  totals_[loss.term].add_(values.detach().sum(at::kDouble), 1.0 / loss.replicas);
}

// The loss is the sum of all ranks' shares, so gradients are summed and never averaged.
at::Tensor Step::loss_gradient(const LossValues& loss) {
  const double weight =
      model_.blueprint().terms[loss.term].weight * training_->loss_scale / loss.replicas;
  const at::Tensor count = counts()[kFirstTermCount + loss.term].clamp_min(1);
  return count.reciprocal().mul(weight).to(loss.values.dtype()).expand(loss.values.sizes());
}

}  // namespace runtime
