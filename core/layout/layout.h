// The strategies of a run, the mesh that they make, and where they put the parameters.
#pragma once

#include <deque>
#include <optional>

#include "comm/group.h"
#include "model/model.h"
#include "model/parameter.h"

struct rt_layout {};

namespace runtime {

class Layout : public rt_layout {
 public:
  // Creates the strategies and checks the mesh. Nothing is allocated and no rank is contacted.
  Layout(const Experiment& experiment, const Model& model, const World& world);

  // Connects the ranks, and has the strategies place the parameters.
  void set_up();

  const Mesh& mesh() const;
  Communicator& communicator();
  Parameters& parameters() { return parameters_; }

  void notify(rt_event event) const;
  void notify(int32_t kind) const { notify({.kind = kind, .unit = -1, .next_unit = -1}); }
  // Leaves the step's gradient, summed over all ranks, in each master_gradient.
  void finish_gradients();
  void clear_gradients();
  // Call after writing to the masters by other means than the optimizer.
  void refresh_working_copies();

  // For strategies, through the ABI.
  void claim(uint32_t axis, int64_t size);
  Parameter& parameter(int32_t index);

 private:
  struct Strategy {
    rt_strategy_api api;
    std::unique_ptr<PluginInstance> instance;
    uint32_t outermost_axis;
  };

  void place_whole(Parameter& parameter);

  const Experiment& experiment_;
  World world_;
  std::string creating_;  // the strategy that may claim axes now
  std::vector<AxisClaim> claims_;
  std::optional<Mesh> mesh_;
  std::optional<Communicator> communicator_;
  std::vector<Strategy> strategies_;
  Parameters parameters_;
  Tensors own_gradients_;  // of the parameters that no strategy placed
};

}  // namespace runtime
