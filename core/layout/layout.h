// The strategies of a run, the mesh that they make, and where they put the parameters.
#pragma once

#include <optional>

#include "abi/handle.h"
#include "comm/communicator.h"
#include "layout/strategy.h"
#include "model/model.h"
#include "model/parameter.h"

namespace runtime {

class Quantiser;

class Layout : public rt_layout {
 public:
  // Creates the strategies and checks the mesh. Nothing is allocated and no rank is contacted.
  Layout(const Experiment& experiment, const Model& model, const World& world);
  // For inference on this rank alone: no strategies, and nothing trains. It allocates the
  // parameters of `units` only, and needs no set-up.
  Layout(const Experiment& experiment, const Model& model, std::span<const int32_t> units);
  ~Layout();

  // Connects the ranks, and has the strategies divide and place the parameters.
  void set_up();

  const Model& model() const { return model_; }
  const Mesh& mesh() const;
  Communicator& communicator();
  // Outermost first.
  const std::vector<Strategy>& strategies() const { return strategies_; }
  Parameters& parameters() { return parameters_; }
  Parameter& parameter(int32_t index);
  bool has_unit(int32_t unit) const;
  // Null for inference, which keeps the compute type.
  Quantiser* quantiser() { return quantiser_.get(); }
  bool updates_in_backward() const { return experiment_.optimizer.get<bool>("in_backward"); }

  void notify(rt_event event) const;
  void notify(int32_t kind, int32_t unit = -1) const {
    notify({.kind = kind, .unit = unit, .next_unit = -1});
  }
  // Call after writing to the masters by other means than the optimizer.
  void refresh_working_copies();

  // For strategies, through the ABI.
  void claim(uint32_t axis, int64_t size);
  void split(int32_t parameter, uint32_t axis, Split split);
  void assign(int32_t unit, int32_t stage);

 private:
  static constexpr int32_t kNowhere = -1;  // as a stage

  void find_holders();

  const Experiment& experiment_;
  const Model& model_;
  World world_;
  std::string creating_;  // the strategy that may claim axes now
  bool partitioning_ = false;
  std::vector<AxisClaim> claims_;
  std::optional<Mesh> mesh_;
  std::optional<Communicator> communicator_;
  std::vector<Strategy> strategies_;
  Parameters parameters_;
  std::unique_ptr<Quantiser> quantiser_;
  std::vector<int32_t> stages_;  // by unit
};

}  // namespace runtime
