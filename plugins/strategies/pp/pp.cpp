// Pipeline parallelism: each rank runs a contiguous range of units, on a 1F1B schedule.
#include <algorithm>
#include <optional>

#include "link.h"
#include "stages.h"

namespace pp {
namespace {

// The forward or the backward pass of one micro-batch through this stage's units.
struct Action {
  bool is_forward;
  int32_t micro_batch;
};

// A stage warms up with one forward pass per later stage, and then alternates forward and backward.
// It therefore never holds more micro-batches than there are stages.
std::vector<Action> schedule(int32_t micro_batches, int32_t stages_after, bool training) {
  std::vector<Action> actions;
  for (int32_t i = 0; i < micro_batches + stages_after; ++i) {
    if (i < micro_batches) actions.push_back({true, i});
    if (training && i >= stages_after) actions.push_back({false, i - stages_after});
  }
  return actions;
}

class Pipeline {
 public:
  static constexpr const char* name = "pp";
  static constexpr const char* summary =
      "Pipeline parallelism: splits the model's units into stages";

  static std::vector<rt::Option> options() {
    return {rt::Option::integer("size", "The number of stages. Default: all remaining ranks")
                .at_least(1),
            rt::Option::string(
                "split_before",
                "The first unit of each stage after the first. Default: stages of equal cost")
                .list()};
  }

  Pipeline(const rt::Options& options, const rt::Blueprint& model, const rt::Layout& layout)
      : options_(options), model_(model) {
    layout.claim(RT_AXIS_PIPELINE, options.find<int64_t>("size").value_or(RT_REMAINING_RANKS));
  }

  void partition(const rt::Layout& layout) {
    const rt::Group group = layout.group(RT_AXIS_PIPELINE, "values");
    stages_ = group.size();
    stage_ = group.rank();
    const std::vector<int32_t> starts = cut_stages(options_, model_, stages_);
    std::string firsts;
    for (int32_t stage = 0; stage < stages_; ++stage) {
      for (int32_t unit = starts[stage]; unit < starts[stage + 1]; ++unit)
        layout.assign(unit, stage);
      firsts += rt::text(stage == 0 ? "" : ", ", model_.units()[starts[stage]]->name);
    }
    rt::log("pp: the stages start at ", firsts);

    for (int32_t unit = starts[stage_]; unit < starts[stage_ + 1]; ++unit) {
      forward_units_.push_back(unit);
      if (layout.unit(unit).has_backward != 0)
        backward_units_.insert(backward_units_.begin(), unit);
    }
    if (stage_ > 0) previous_.emplace(layout, stage_ - 1, keys_crossing(model_, starts[stage_]));
    if (stage_ + 1 < stages_)
      next_.emplace(layout, stage_ + 1, keys_crossing(model_, starts[stage_ + 1]));
  }

  void run_step(const rt::Step& step) {
    if (step.training() && step.micro_batch_count() < stages_ && !std::exchange(warned_, true)) {
      rt::warn("pp: with ", step.micro_batch_count(), " micro-batches per step, ", stages_,
               " stages mostly wait for each other; lower train.micro_batch_samples");
    }
    const std::vector<Action> actions =
        schedule(step.micro_batch_count(), stages_after(), step.training());
    for (size_t i = 0; i < actions.size(); ++i) {
      const auto later = std::ranges::find_if(actions.begin() + i + 1, actions.end(),
                                              [&](Action t) { return !units_of(t).empty(); });
      run_action(step, actions[i], later != actions.end() ? units_of(*later).front() : -1);
    }
    if (previous_) previous_->finish_sending();
    if (next_) next_->finish_sending();
  }

 private:
  int32_t stages_after() const { return stages_ - stage_ - 1; }

  const std::vector<int32_t>& units_of(Action action) const {
    return action.is_forward ? forward_units_ : backward_units_;
  }

  void run_action(const rt::Step& step, Action action, int32_t unit_afterwards) {
    const auto [is_forward, micro_batch] = action;
    if (is_forward && previous_) previous_->receive_values(step, micro_batch);
    if (!is_forward && next_) next_->receive_gradients(step, micro_batch);
    const std::vector<int32_t>& units = units_of(action);
    for (size_t i = 0; i < units.size(); ++i) {
      const int32_t next = i + 1 < units.size() ? units[i + 1] : unit_afterwards;
      is_forward ? step.forward(micro_batch, units[i], next)
                 : step.backward(micro_batch, units[i], next);
    }
    if (is_forward && next_) {
      // The next stage sends these gradients before it receives the activations, and NCCL needs
      // both ends to start their transfers in the same order.
      const int32_t returning = micro_batch - stages_after();
      if (step.training() && returning >= 0) next_->expect_gradients(returning);
      next_->send_values(step, micro_batch);
    }
    if (!is_forward && previous_) previous_->send_gradients(step, micro_batch);
    if (!is_forward || !step.training()) step.finish(micro_batch);
  }

  rt::Options options_;
  rt::Blueprint model_;
  int32_t stages_ = 1, stage_ = 0;
  std::vector<int32_t> forward_units_, backward_units_;
  std::optional<Link> previous_, next_;
  bool warned_ = false;
};

}  // namespace
}  // namespace pp

RT_STRATEGY_PLUGIN(pp::Pipeline)
