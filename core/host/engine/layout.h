// A Layout holds a run's strategies, their device mesh, and the placement of each parameter.
#pragma once

#include <optional>

#include "base/handle.h"
#include "comm/communicator.h"
#include "engine/gradient_sums.h"
#include "engine/strategy.h"
#include "model/model.h"
#include "model/parameter.h"

namespace runtime {

// Lists this rank's trainable parameters that the optimizer updates at the same point of a step.
struct UpdateGroup {
  std::vector<Parameter*> parameters;
  GradientSums sums;
};

using LentWeights = std::map<std::string, at::Tensor>;  // whole parameters, by name

class Layout : public rt_layout {
 public:
  static constexpr int32_t kAfterBackward = -1;  // in place of a unit

  // Creates the strategies and checks the mesh. Nothing is allocated and no rank is contacted.
  Layout(const Model& model, const std::vector<PluginSection>& strategies, const World& world,
         const Device& device, bool updates_in_backward);
  // Creates a layout for inference on this rank alone, with no strategies. It allocates only the
  // parameters of `units` that are not lent, and needs no set_up(). A lent one has only a value.
  Layout(const Model& model, std::span<const int32_t> units, const Device& device,
         const LentWeights& lent = {});

  // Connects the ranks, and lets the strategies shard and place the parameters. A pipeline cuts its
  // stages by `unit_flops`, which must be the same on all ranks.
  void set_up(std::vector<double> unit_flops);

  const Model& model() const { return model_; }
  const Device& device() const { return device_; }
  FlightRecorder& recorder() const { return *world_.recorder; }
  const Mesh& mesh() const;
  Communicator& communicator();
  // Returns the strategies, outermost first.
  const std::vector<Strategy>& strategies() const { return strategies_; }
  Parameters& parameters() { return parameters_; }
  Parameter& parameter(int32_t index);
  bool has_unit(int32_t unit) const;
  double flops_of(int32_t unit) const { return unit_flops_.empty() ? 0 : unit_flops_.at(unit); }

  bool updates_in_backward() const { return updates_in_backward_; }

  // With optimizer.in_backward, a parameter is updated after the backward pass of its first unit.
  // Otherwise, or if no unit uses it, it is in the group kAfterBackward.
  UpdateGroup& update_group(int32_t unit) { return update_groups_.at(unit); }

  void notify(rt_event event) const;
  void notify(int32_t kind, int32_t unit = -1) const {
    notify({.kind = kind, .unit = unit, .next_unit = -1});
  }
  // Call this after anything but the optimizer has written to the master weights.
  void refresh_working_copies();

  // Strategies call these through the ABI.
  void claim(uint32_t axis, int64_t size);
  void split(int32_t parameter, uint32_t axis, Split split);
  void assign(int32_t unit, int32_t stage);
  Group& parameter_group(int32_t parameter, uint32_t axes, const std::string& channel);
  void place(int32_t parameter, const rt_placement& placement);

 private:
  static constexpr int32_t kNowhere = -1;  // as a stage

  void check_rows_may_split() const;
  void find_parameter_stages();
  void find_update_groups();

  const Model& model_;
  const Device& device_;
  bool updates_in_backward_ = false;
  World world_;
  std::string creating_;  // the strategy that may claim axes now
  // These point to the strategy whose `partition` or `setup` is running.
  const Strategy *partitioning_ = nullptr, *setting_up_ = nullptr;
  bool knows_experts_ = false;  // That strategy has called parameter_group.
  std::vector<AxisClaim> claims_;
  std::optional<Mesh> mesh_;
  std::optional<Communicator> communicator_;
  std::vector<Strategy> strategies_;
  Parameters parameters_;
  std::map<int32_t, UpdateGroup> update_groups_;

  std::vector<int32_t> stages_;  // by unit
  std::vector<double> unit_flops_;
};

}  // namespace runtime
