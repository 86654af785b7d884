#include "engine/train_step.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>
#include <spdlog/spdlog.h>

#include <cmath>

#include "checkpoint/weights.h"
#include "device/span.h"
#include "engine/recompute.h"
#include "engine/step.h"
#include "plugin/tensor_handle.h"
#include "telemetry/event_log.h"

namespace runtime {

void StepReadback::fill(const Model& model, StepMetrics& metrics) const {
  const std::span<const double> counts = counts_.wait(), sums = sums_.wait();
  metrics.grad_norm = std::sqrt(sums[0]);
  metrics.loss = model.loss(sums.subspan(1), counts.subspan(Step::kFirstTermCount));
  metrics.named = model.named_values(sums.subspan(1), counts.subspan(Step::kFirstTermCount));
  metrics.tokens = static_cast<int64_t>(counts[Step::kTokens]);
  metrics.flops = counts[Step::kFlops];
  const auto skipped = static_cast<int64_t>(counts[Step::kSkipped]);
  metrics.samples -= skipped;
  metrics.skipped_samples += skipped;
  if (skipped > 0 && metrics.samples == 0) metrics.loss = NAN;
  metrics.loss_scale = loss_scale_;
}

TrainStep::TrainStep(const HostConfig& config, Layout& layout, Quantiser& quantiser)
    : config_(config),
      model_(layout.model()),
      layout_(layout),
      quantiser_(quantiser),
      optimizer_(config.optimizer, config.ema, model_, layout_.parameters(), layout.device()),
      recompute_(plan_recomputation(config.train, model_.blueprint())) {
  if (layout_.device().compute_type == at::kHalf) loss_scale_.emplace(config.precision);
  if (layout_.updates_in_backward()) check_update_in_backward();
}

void TrainStep::check_update_in_backward() const {
  const OptimizerSettings& optimizer = config_.optimizer;
  const auto forbid = [&](bool present, const char* what, const char* remedy) {
    if (!present) return;
    optimizer.refuse("in_backward",
                     "it updates a unit before the step's other gradients exist, so it cannot be "
                     "combined with {}; {}",
                     what, remedy);
  };
  forbid(optimizer.clip_norm > 0, "clipping", "set optimizer.clip_norm=0");
  forbid(config_.train.accumulates(), "accumulation", "remove the micro-batch size");
  forbid(layout_.mesh().size(RT_AXIS_PIPELINE) > 1, "a pipeline", "choose other strategies");
  forbid(loss_scale_.has_value(), "fp16's loss scaling", "use precision.compute=bf16");
}

void TrainStep::start_from_scratch() {
  load_starting_weights(model_, layout_.parameters(), config_.run.key("weights"));
  optimizer_.start_ema();
  layout_.refresh_working_copies();
}

void TrainStep::restore(int64_t steps, const UpdateCounters& counters) {
  steps_ = steps;
  updates_ = counters.updates;
  skipped_in_a_row_ = counters.skipped_in_a_row;
  if (loss_scale_ && counters.loss_scale > 0) {
    loss_scale_->restore(counters.loss_scale, counters.steps_at_loss_scale);
  }
  layout_.refresh_working_copies();
}

UpdateCounters TrainStep::counters() const {
  return {updates_, skipped_in_a_row_, loss_scale_ ? loss_scale_->value() : 0,
          loss_scale_ ? loss_scale_->good_steps() : 0};
}

StepNumbers TrainStep::step(const Batch& batch, double lr, const Observer& observer) {
  if (loss_scale_) {  // The loss scale depends on whether the previous step overflowed.
    const Span waiting("planned wait for", "the loss scale");
    settle();
  }
  set_event_step(++steps_);
  const int64_t written = logs_events() ? bytes_written() : 0;
  const bool in_backward = layout_.updates_in_backward();
  const double scale = loss_scale_ ? loss_scale_->value() : 1;
  current_ = {.squares = {at::zeros({0}, layout_.device().options(at::kDouble))}};
  UpdateGroup& rest = layout_.update_group(Layout::kAfterBackward);
  const Training training{recompute_, scale, [&](int32_t unit) { open_gradients(unit); },
                          [&](int32_t unit) {
                            if (in_backward) update_unit(unit, lr, observer);
                          },
                          [&](const Parameter& parameter) { rest.sums.on_ready(parameter); }};

  quantiser_.begin_step(steps_);
  layout_.notify(RT_BEGIN_STEP);
  Step step(layout_, quantiser_, batch, config_.run.key("training draws"), &training);
  step.run();
  layout_.recorder().set_activity("the update");
  const Span span("update");
  layout_.notify(RT_FINISH_GRADIENTS);
  finish_gradients(rest, observer);
  const at::Tensor squares = at::cat(current_.squares).sum();
  const at::Tensor sums = at::cat({squares.div(scale * scale).view(1), step.totals()});
  layout_.communicator().along(kAllAxes).all_reduce(sums).wait();

  settle();
  unsettled_ = std::move(current_);
  unsettled_.sums.emplace(sums);
  unsettled_.step = steps_;
  // Adding 0 * norm makes the factor NaN if the norm is not finite, so every rank skips the update.
  const at::Tensor norm = sums[0].sqrt();
  quantiser_.end_step(layout_.communicator().along(kAllAxes), norm);
  optimizer_.update(rest.parameters, updates_++, lr,
                    optimizer_.clip_factor(norm).div(scale).add_(norm.mul(0)));
  for (Parameter* parameter : rest.parameters) parameter->close_own_gradient(/*free=*/false);
  update_state(sums.slice(0, 1), norm);
  layout_.notify(RT_WEIGHTS_UPDATED);
  const at::Tensor& counts = step.counts();
  if (logs_events()) log_event("step", {{"bytes_written", {bytes_written() - written}}});
  return {counts, sums, *unsettled_.sums, loss_scale_ ? std::optional(scale) : std::nullopt};
}

void TrainStep::update_state(const at::Tensor& totals, const at::Tensor& norm) {
  const Blueprint& declared = model_.blueprint();
  at::Tensor is_finite;
  for (const auto& [index, state] : declared.states) {
    const Parameter& parameter = layout_.parameter(index);
    if (!parameter.present || !model_.changes(index)) continue;
    const at::Tensor& old = parameter.value;
    const int64_t versions = versions_of({old, totals});
    const OwnedTensor value(wrap(old), release),
        sum(wrap(totals.narrow(0, declared.start_of_sum(state.sum), declared.sums[state.sum].size)),
            release);
    rt_tensor* result = nullptr;
    const Plugin& plugin = model_.instance().plugin();
    plugin.call("the update of a state", parameter.declaration.name,
                [&] { return state.update(state.context, value.get(), sum.get(), &result); });
    const at::Tensor updated = take(result);
    if (!updated.defined() || updated.sizes() != old.sizes() ||
        versions_of({old, totals}) != versions)
      fail(
          "plugin {}: the update of {} must give a new tensor of the shape {}, and change neither "
          "argument",
          plugin.name(), parameter.name, parameter.local_shape);
    if (!is_finite.defined()) is_finite = norm.isfinite();
    old.copy_(updated.to(at::kFloat).where(is_finite, old));
  }
}

void TrainStep::settle() {
  if (!unsettled_.sums) return;

  if (std::isfinite(std::exchange(unsettled_.sums, std::nullopt)->wait()[0])) {
    skipped_in_a_row_ = 0;
    if (loss_scale_) loss_scale_->after_good_step();
  } else {
    count_skipped_step();
  }
}

void TrainStep::count_skipped_step() {
  --updates_;
  if (loss_scale_ && loss_scale_->after_overflow()) {
    spdlog::info("step {}: fp16 overflowed, so the update is skipped; the loss scale is now {}",
                 unsettled_.step, loss_scale_->value());
    return;
  }
  const std::string problem = fmt::format("step {}: the gradient of {} is not finite",
                                          unsettled_.step, find_non_finite_parameter().name);
  if (layout_.updates_in_backward()) {
    fail("{}, and optimizer.in_backward has already applied it; turn that off to skip such steps",
         problem);
  }
  if (const auto limit = config_.train.max_skipped_steps; ++skipped_in_a_row_ > limit) {
    fail(
        "{}, and train.max_skipped_steps allows only {} such steps in a row; lower the learning "
        "rate, or check the data",
        problem, limit);
  }
  spdlog::warn("{}, so the update is skipped", problem);
}

const Parameter& TrainStep::find_non_finite_parameter() {
  const Span waiting("planned wait for", "the gradient that is not finite");
  const Readback squares(at::cat(unsettled_.squares));
  int64_t last = 0;
  for (size_t i = 0; i < unsettled_.parameters.size(); ++i) {
    if (!std::isfinite(squares.wait()[i])) last = std::max<int64_t>(last, unsettled_.parameters[i]);
  }
  const at::Tensor culprit = to_device(host_tensor(std::vector{last}));
  layout_.communicator().along(kAllAxes).all_reduce(culprit, RT_MAX).wait();
  return layout_.parameters()[culprit.item<int64_t>()];
}

void TrainStep::open_gradients(int32_t unit) {
  for (const int32_t index : parameters_of(model_.blueprint().units[unit])) {
    layout_.parameter(index).open_own_gradient();
  }
}

void TrainStep::finish_gradients(UpdateGroup& group, const Observer& observer) {
  const std::vector<Parameter*>& parameters = group.parameters;
  for (Parameter* parameter : parameters) {
    parameter->open_own_gradient();
    parameter->collect_gradient();  // An unused parameter gets a zero gradient.
  }
  if (std::ranges::any_of(parameters, &Parameter::is_offloaded)) {
    const Span waiting("planned wait for", "offloaded gradients");
    DeviceEvent().wait();
  }
  group.sums.finish();
  Tensors counted;
  for (const Parameter* parameter : parameters) {
    if (observer) observer(*parameter);
    if (!parameter->is_first_copy || parameter->pieces.empty()) continue;
    current_.parameters.push_back(parameter->index);
    counted.push_back(parameter->master_gradient);
  }
  current_.squares.push_back(sums_of_squares(counted));
}

void TrainStep::update_unit(int32_t unit, double lr, const Observer& observer) {
  UpdateGroup& group = layout_.update_group(unit);
  layout_.notify(RT_FINISH_UNIT, unit);
  finish_gradients(group, observer);
  optimizer_.update(group.parameters, updates_, lr, optimizer_.clip_factor({}));
  for (Parameter* parameter : group.parameters) parameter->close_own_gradient(/*free=*/true);
  layout_.notify(RT_UNIT_UPDATED, unit);
}

State TrainStep::state(bool weights_only) {
  State state = weight_state(layout_.parameters());
  std::erase_if(state, [&](const StateTensor& tensor) {
    return model_.is_referenced(tensor.parameter->index);
  });
  std::ranges::copy(optimizer_.ema_state(), std::back_inserter(state));
  std::ranges::copy(quantiser_.state(), std::back_inserter(state));
  if (!weights_only) std::ranges::copy(optimizer_.state(), std::back_inserter(state));
  return state;
}

}  // namespace runtime
