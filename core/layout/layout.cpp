#include "layout/layout.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include <bit>

#include "abi/boundary.h"

namespace runtime {

Layout::Layout(const Experiment& experiment, const Model& model, const World& world)
    : experiment_(experiment), world_(world) {
  for (const rt_parameter& declared : model.blueprint().parameters) {
    parameters_.emplace_back(declared, model.trains(parameters_.size()));
  }
  for (const PluginSection& section : experiment.strategies) {
    const rt_strategy_api api = widen(section.plugin->descriptor().strategy);
    if (api.create == nullptr)
      refuse("{}: a strategy needs create", section.plugin->path().string());
    creating_ = section.settings.name().substr(std::strlen("strategy."));
    auto instance = std::make_unique<PluginInstance>(*section.plugin, [&](void** self) {
      return api.create(&section.settings, &model.blueprint(), this, self);
    });
    uint32_t outermost = kAllAxes + 1;
    for (const AxisClaim& claim : claims_) {
      if (claim.strategy == creating_) outermost = std::min(outermost, claim.axis);
    }
    strategies_.push_back({api, std::move(instance), outermost});
  }
  creating_.clear();
  std::ranges::stable_sort(strategies_, {}, &Strategy::outermost_axis);
  mesh_.emplace(claims_, world.rank, world.size);
}

void Layout::claim(uint32_t axis, int64_t size) {
  if (creating_.empty()) fail("axes can only be claimed during create");
  if (!std::has_single_bit(axis) || axis > kAllAxes || size < 0) {
    fail("got axis {} and size {}, expected one RT_AXIS value and a size of 0 or more", axis, size);
  }
  claims_.push_back({creating_, axis, size});
}

const Mesh& Layout::mesh() const {
  if (!mesh_) fail("the mesh does not stand before setup");
  return *mesh_;
}

Communicator& Layout::communicator() {
  if (!communicator_) fail("groups do not exist before setup");
  return *communicator_;
}

Parameter& Layout::parameter(int32_t index) {
  if (index < 0 || index >= std::ssize(parameters_)) fail("there is no parameter {}", index);
  return parameters_[index];
}

void Layout::set_up() {
  communicator_.emplace(world_, mesh(), experiment_.run.get<double>("timeout_seconds"));
  for (const auto& [api, instance, axis] : strategies_) {
    if (api.setup != nullptr) instance->plugin().check(api.setup(instance->self(), this), "setup");
  }
  for (Parameter& parameter : parameters_) {
    if (!parameter.is_placed()) place_whole(parameter);
    parameter.is_first_copy = mesh().index(~parameter.split_axes) == 0;
  }
}

void Layout::place_whole(Parameter& parameter) {
  parameter.value = at::empty(parameter.local_shape, device().options(parameter.compute_type));
  parameter.master = parameter.value.view(-1);
  if (parameter.master_type != parameter.compute_type) {
    parameter.working = parameter.master;
    parameter.master =
        at::empty({parameter.value.numel()}, device().options(parameter.master_type));
  }
  if (parameter.trainable) {
    parameter.gradient =
        at::zeros(parameter.local_shape, device().options(parameter.gradient_type));
    parameter.master_gradient = own_gradients_.emplace_back(parameter.gradient.view(-1));
  }
  parameter.finish_placing();
}

void Layout::notify(rt_event event) const {
  event.struct_size = sizeof(event);
  const c10::NoGradGuard no_autograd;
  for (const auto& [api, instance, axis] : strategies_) {
    if (api.on_event == nullptr) continue;
    instance->plugin().check(api.on_event(instance->self(), &event), "on_event");
  }
}

void Layout::clear_gradients() {
  for (const at::Tensor& gradient : own_gradients_) gradient.zero_();
  notify(RT_BEGIN_STEP);
}

void Layout::finish_gradients() {
  notify(RT_FINISH_GRADIENTS);
  std::map<uint32_t, Tensors> unsummed;  // by axes
  for (const Parameter& parameter : parameters_) {
    const uint32_t axes = kAllAxes & ~(parameter.split_axes | parameter.summed_axes);
    if (parameter.trainable && mesh().size(axes) > 1) {
      unsummed[axes].push_back(parameter.master_gradient);
    }
  }
  for (const auto& [axes, gradients] : unsummed) {
    const at::Tensor joined = at::cat(gradients).to(device().reduce_type);
    communicator().along(axes).all_reduce(joined).wait();
    int64_t start = 0;
    for (const at::Tensor& gradient : gradients) {
      gradient.copy_(joined.narrow(0, start, gradient.numel()));
      start += gradient.numel();
    }
  }
}

void Layout::refresh_working_copies() {
  for (const Parameter& parameter : parameters_) {
    if (parameter.working.defined()) parameter.working.copy_(parameter.master);
  }
  notify(RT_WEIGHTS_CHANGED);
}

}  // namespace runtime
