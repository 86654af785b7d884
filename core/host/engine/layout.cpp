#include "engine/layout.h"

#include <c10/core/GradMode.h>

#include <bit>

#include "device/cpu_allocator.h"
#include "plugin/boundary.h"
#include "plugin/tensor_handle.h"
#include "telemetry/event_log.h"

namespace runtime {

Layout::Layout(const Model& model, const std::vector<PluginSection>& strategies, const World& world,
               const Device& device, bool updates_in_backward)
    : model_(model),
      device_(device),
      updates_in_backward_(updates_in_backward),
      world_(world),
      stages_(model.blueprint().units.size()) {
  for (const rt_parameter& declared : model.blueprint().parameters) {
    const auto index = static_cast<int32_t>(parameters_.size());
    parameters_.emplace_back(index, declared, model.trains(index), device);
  }
  for (const PluginSection& section : strategies) {
    Strategy strategy{widen(section.plugin->descriptor().strategy)};
    if (strategy.api.create == nullptr)
      refuse("{}: a strategy needs create", section.plugin->path().string());
    creating_ = section.settings.name().substr(std::strlen("strategy."));
    strategy.instance = std::make_unique<PluginInstance>(*section.plugin, [&](void** self) {
      return strategy.api.create(&section.settings, &model.blueprint(), this, self);
    });
    for (const AxisClaim& claim : claims_)
      strategy.axes |= claim.strategy == creating_ ? claim.axis : 0;
    strategies_.push_back(std::move(strategy));
  }
  creating_.clear();
  std::ranges::stable_sort(strategies_, {},
                           [](const Strategy& s) { return std::countr_zero(s.axes); });
  mesh_.emplace(claims_, world.rank, world.size, world.mesh_node_size(),
                model.blueprint().common_experts());
  check_rows_may_split();
}

void Layout::check_rows_may_split() const {
  const auto& properties = model_.blueprint().properties;
  const auto reason = properties.find(RT_PROPERTY_MIXES_ROWS);
  if (reason == properties.end()) return;
  for (const AxisClaim& claim : claims_) {
    if ((claim.axis & kRowAxes) == 0 || mesh().size(claim.axis) == 1) continue;
    refuse(
        "strategy.{}: it splits each sample's rows among {} ranks, but the model {} mixes rows "
        "outside attention: {}. Choose strategies that do not split rows",
        claim.strategy, mesh().size(claim.axis), model_.instance().plugin().name(), reason->second);
  }
}

Layout::Layout(const Model& model, std::span<const int32_t> units, const Device& device,
               const LentWeights& lent)
    : model_(model), device_(device), stages_(model.blueprint().units.size(), kNowhere) {
  mesh_.emplace(claims_, world_.rank, world_.size, world_.node_size);
  for (const rt_parameter& declared : model.blueprint().parameters)
    parameters_.emplace_back(static_cast<int32_t>(parameters_.size()), declared,
                             /*trainable=*/false, device);
  for (const int32_t unit : units) {
    if (!has_unit(unit)) stages_[unit] = 0;
  }
  find_parameter_stages();
  for (Parameter& parameter : parameters_) {
    // Parameters that no unit uses exist only to be saved, and tasks save none.
    parameter.present = parameter.present && parameter.first_unit >= 0;
    if (!parameter.present) continue;
    const auto value = lent.find(parameter.name);
    if (value == lent.end()) {
      parameter.place_whole(device_);
    } else if (value->second.sizes() == parameter.local_shape) {
      parameter.value = value->second;
    } else {
      fail("{} has another shape in training than in a task", parameter.name);
    }
  }
}

void Layout::claim(uint32_t axis, int64_t size) {
  if (creating_.empty()) fail("axes can only be claimed during create");
  if (!std::has_single_bit(axis) || axis > RT_AXIS_EXPERT || size < RT_HOST_RANKS) {
    fail("got axis {} and size {}, expected one RT_AXIS value and a size", axis, size);
  }
  claims_.push_back({creating_, axis, size});
}

void Layout::split(int32_t index, uint32_t axis, Split split) {
  if (partitioning_ == nullptr) fail("parameters can only be split during partition");
  Parameter& whole = parameter(index);
  const std::string strategy = partitioning_->instance->plugin().name();
  if (has_experts(whole.declaration) && partitioning_->api.experts == nullptr)
    refuse(
        "strategy: {} splits {}, but cannot run experts; leave them whole, or choose another "
        "strategy",
        strategy, whole.name);
  if (model_.blueprint().is_state(index))
    refuse("strategy: {} splits {}, which is the model's state; leave it whole", strategy,
           whole.name);
  whole.apply_split(axis, std::move(split));
}

Group& Layout::parameter_group(int32_t index, uint32_t axes, const std::string& channel) {
  if (partitioning_ != nullptr) fail("a parameter's group is not known until setup");
  knows_experts_ = true;
  return communicator().along(Axes(axes) & ~parameter(index).partition_axis, channel);
}

void Layout::place(int32_t index, const rt_placement& placement) {
  if (setting_up_ == nullptr) fail("parameters can only be placed during setup");
  Parameter& placed = parameter(index);
  if (placed.is_placed())
    refuse("strategy: two strategies both want to store {}; keep one of them", placed.name);
  if (!placed.present) fail("{} belongs to another pipeline stage", placed.name);
  if (model_.blueprint().is_state(index)) fail("{} is state, which the host stores", placed.name);
  const Axes shared = Axes(placement.split_axes) | placement.summed_axes;
  if (placed.partition_axis == RT_AXIS_EXPERT && mesh().size(shared & RT_AXIS_EXPERT) > 1 &&
      !knows_experts_) {
    const Plugin& strategy = setting_up_->instance->plugin();
    refuse(
        "strategy: {} would treat ranks with different experts as replicas of {}. Choose another "
        "strategy, or leave the experts whole; or in {}, get the ranks from parameter_group",
        strategy.name(), placed.name, strategy.path().string());
  }
  placed.value = optional(placement.value);
  placed.gradient = optional(placement.gradient);
  placed.offset = placement.offset;
  placed.master = optional(placement.master);
  placed.master_gradient = optional(placement.master_gradient);
  placed.working = optional(placement.working);
  placed.split_axes = placed.split_axes | placement.split_axes;
  placed.summed_axes = placement.summed_axes;
  placed.finish_placing();
}

void Layout::assign(int32_t unit, int32_t stage) {
  if (partitioning_ == nullptr) fail("units can only be assigned during partition");
  if (stage < 0 || stage >= mesh().size(RT_AXIS_PIPELINE)) fail("there is no stage {}", stage);
  stages_.at(unit) = stage;
}

const Mesh& Layout::mesh() const {
  if (!mesh_) fail("the mesh does not exist during create");
  return *mesh_;
}

Communicator& Layout::communicator() {
  if (!communicator_) fail("groups do not exist during create");
  return *communicator_;
}

Parameter& Layout::parameter(int32_t index) {
  if (index < 0 || index >= std::ssize(parameters_)) fail("there is no parameter {}", index);
  return parameters_[index];
}

bool Layout::has_unit(int32_t unit) const {
  if (unit < 0 || unit >= std::ssize(stages_)) fail("there is no unit {}", unit);
  return stages_[unit] == mesh().index(RT_AXIS_PIPELINE);
}

void Layout::find_parameter_stages() {
  for (auto unit = static_cast<int32_t>(stages_.size()) - 1; unit >= 0; --unit) {
    for (const int32_t index : parameters_of(model_.blueprint().units[unit])) {
      parameters_[index].stages.insert(stages_[unit]);
      parameters_[index].first_unit = unit;
    }
  }
  for (Parameter& parameter : parameters_) {
    if (parameter.stages.empty()) parameter.stages.insert(0);
    parameter.present = parameter.stages.contains(mesh().index(RT_AXIS_PIPELINE));
  }
}

void Layout::set_up(std::vector<double> unit_flops) {
  unit_flops_ = std::move(unit_flops);
  communicator_.emplace(world_, mesh(), device_);
  // Create every group that a step needs now, while the device's memory is still free.
  for (const uint32_t axes : {kAllAxes, kSampleAxes, kRowAxes}) communicator_->along(axes);
  for (const Strategy& strategy : strategies_) {
    partitioning_ = &strategy;
    strategy.call(&rt_strategy_api::partition, "partition", this);
  }
  partitioning_ = nullptr;
  find_parameter_stages();
  for (const Strategy& strategy : strategies_) {
    setting_up_ = &strategy;
    knows_experts_ = false;
    strategy.call(&rt_strategy_api::setup, "setup", this);
  }
  setting_up_ = nullptr;

  for (Parameter& parameter : parameters_) {
    if (!parameter.present) continue;

    if (!parameter.is_placed()) parameter.place_whole(device_);
    parameter.is_first_copy = mesh().index(~(parameter.split_axes | RT_AXIS_PIPELINE)) == 0 &&
                              mesh().index(RT_AXIS_PIPELINE) == *parameter.stages.begin();
  }
  find_update_groups();
}

void Layout::find_update_groups() {
  std::map<int32_t, std::vector<Parameter*>> by_unit{{kAfterBackward, {}}};
  for (int32_t unit = 0; updates_in_backward_ && unit < std::ssize(stages_); ++unit) by_unit[unit];
  for (Parameter& parameter : parameters_) {
    if (!parameter.trainable || !parameter.present) continue;
    by_unit[updates_in_backward_ ? parameter.first_unit : kAfterBackward].push_back(&parameter);
  }
  for (const auto& [unit, parameters] : by_unit)
    update_groups_.try_emplace(unit, parameters, GradientSums(*communicator_, parameters));
}

void Layout::notify(rt_event event) const {
  event.struct_size = sizeof(event);
  const c10::NoGradGuard no_autograd;
  const int64_t before = bytes_allocated_by_this_thread();
  const char* unit = event.unit >= 0 ? model_.blueprint().units[event.unit].name : nullptr;
  for (const auto& [api, instance, axes] : strategies_) {
    if (api.on_event != nullptr) instance->call("on_event", unit, api.on_event, &event);
  }
  if (const int64_t bytes = bytes_allocated_by_this_thread() - before; bytes > 0) {
    log_event("allocate", {{"bytes", {bytes}}});
  }
}

void Layout::refresh_working_copies() {
  for (const Parameter& parameter : parameters_) {
    if (parameter.working.defined()) parameter.working.copy_(parameter.master);
  }
  notify(RT_WEIGHTS_LOADED);
}

}  // namespace runtime
