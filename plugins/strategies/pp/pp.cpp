// Pipeline parallelism: the model's units are cut into chunks, and each rank runs one or more.
#include <algorithm>
#include <optional>

#include "links.h"
#include "schedule.h"
#include "stages.h"

namespace pp {
namespace {

using enum Instruction::Kind;

class Pipeline {
 public:
  static constexpr const char* name = "pp";
  static constexpr const char* summary =
      "Pipeline parallelism: splits the model's units into stages";

  static std::vector<rt::Option> options() {
    using rt::Option;
    return {
        Option::integer("size", "The number of stages. Default: all remaining ranks").at_least(1),
        Option::string(
            "split_before",
            "The first unit of each chunk after the first. Default: chunks of equal cost")
            .list(),
        Option::string("schedule",
                       "The order of the passes. Default: zero_bubble where it needs no more "
                       "memory and traffic than 1f1b, and else 1f1b")
            .one_of("1f1b|interleaved|zero_bubble"),
        Option::integer("chunks", "The chunks of each stage under `interleaved`. Default: 2")
            .at_least(2)
            .at_most(1 << 10),
        Option::integer("extra_warmup",
                        "Further forward passes that each stage runs ahead of the next. They hide "
                        "a slow link, and need memory")
            .defaults_to("0")
            .at_least(0)
            .at_most(2)};
  }

  Pipeline(const rt::Options& options, const rt::Blueprint& model, const rt::Layout& layout)
      : options_(options), model_(model), schedule_(options.find<std::string>("schedule")) {
    layout.claim(RT_AXIS_PIPELINE, options.find<int64_t>("size").value_or(RT_REMAINING_RANKS));
    if (options.find<int64_t>("chunks") && schedule_ != "interleaved")
      options.refuse("chunks", "only the schedule \"interleaved\" has several; set that schedule");
    if (options.get<int64_t>("extra_warmup") > 0 && schedule_ == "interleaved")
      options.refuse("extra_warmup", "the schedule \"interleaved\" has none; choose another");
  }

  void partition(const rt::Layout& layout) {
    const rt::Group group = layout.group(RT_AXIS_PIPELINE, "gradients");
    stages_ = group.size();
    stage_ = group.rank();
    if (schedule_ == "interleaved" && stages_ > 1)
      chunks_per_stage_ = static_cast<int32_t>(options_.find<int64_t>("chunks").value_or(2));
    const std::vector<int32_t> starts =
        cut_chunks(options_, model_, layout, stages_, chunks_per_stage_);
    chunks_.resize(starts.size() - 1);
    costs_.assign(chunks_.size(), 1);
    activation_sizes_.assign(stages_, 1);
    std::vector<std::vector<std::string>> keys;
    std::string firsts;
    for (int32_t chunk = 0; chunk < std::ssize(chunks_); ++chunk) {
      for (int32_t unit = starts[chunk]; unit < starts[chunk + 1]; ++unit) {
        layout.assign(unit, chunk % stages_);
        chunks_[chunk].forward.push_back(unit);
        costs_[chunk] += layout.unit(unit).flops;
        if (layout.unit(unit).has_backward == 0) continue;
        chunks_[chunk].backward.insert(chunks_[chunk].backward.begin(), unit);
        activation_sizes_[chunk % stages_] += layout.unit(unit).flops;
      }
      keys.push_back(keys_crossing(model_, starts[chunk]));
      firsts += rt::text(chunk == 0 ? "" : ", ", model_.units()[starts[chunk]]->name);
    }
    rt::log("pp: the ", chunks_per_stage_ > 1 ? "chunks" : "stages", " start at ", firsts);
    links_.emplace(layout, std::move(keys));
    // A waiting weight gradient would keep tp's gathered inputs, and make a sharding strategy
    // gather and reduce once more.
    defers_cheaply_ = layout.group(RT_AXIS_SHARD | RT_AXIS_CONTEXT).size() == 1 &&
                      layout.group(RT_AXIS_TENSOR).size() == 1;
  }

  void run_step(const rt::Step& step) {
    if (step.training() && step.micro_batch_count() < stages_ && !std::exchange(warned_, true)) {
      rt::warn("pp: with ", step.micro_batch_count(), " micro-batches per step, ", stages_,
               " stages mostly wait for each other; lower train.micro_batch_samples");
    }
    if (const ScheduleShape shape = shape_of(step); shape != shape_) {
      program_ = program_of(shape, stage_);
      shape_ = shape;
    }
    for (auto instruction = program_.begin(); instruction != program_.end(); ++instruction) {
      const auto later = std::find_if(instruction + 1, program_.end(),
                                      [&](const Instruction& i) { return !units_of(i).empty(); });
      run(step, *instruction, later != program_.end() ? units_of(*later).front() : -1);
    }
    links_->finish_step();
  }

 private:
  // Lists a chunk's units in the order of each pass.
  struct Chunk {
    std::vector<int32_t> forward, backward;
  };

  ScheduleShape shape_of(const rt::Step& step) const {
    ScheduleShape shape{stages_, chunks_per_stage_, step.micro_batch_count(), step.training(),
                        static_cast<int32_t>(options_.get<int64_t>("extra_warmup"))};
    shape.costs = costs_;
    // Recomputation would save nothing while the weight gradients wait.
    if (schedule_ ? schedule_ == "zero_bubble" : defers_cheaply_ && !step.recomputes())
      shape.weight_delays = weight_delays(shape, activation_sizes_);
    return shape;
  }

  std::span<const int32_t> units_of(const Instruction& instruction) const {
    if (instruction.kind > kBackwardWeights) return {};
    const Chunk& chunk = chunks_[instruction.chunk];
    return instruction.kind == kForward ? chunk.forward : chunk.backward;
  }

  void run(const rt::Step& step, const Instruction& instruction, int32_t unit_afterwards) {
    const auto [kind, micro_batch, chunk] = instruction;
    const auto run_units = [&](const auto& pass) {
      const std::span units = units_of(instruction);
      for (size_t i = 0; i < units.size(); ++i) {
        std::invoke(pass, step, instruction.micro_batch, units[i],
                    i + 1 < units.size() ? units[i + 1] : unit_afterwards);
      }
    };
    switch (kind) {
      case kForward:
        links_->put_values(step, micro_batch, chunk);
        return run_units(&rt::Step::forward);
      case kBackward:
        links_->put_gradients(step, micro_batch, chunk);
        return run_units(&rt::Step::backward);
      case kBackwardInputs:
        links_->put_gradients(step, micro_batch, chunk);
        return run_units(rt::backward_inputs);
      case kBackwardWeights:
        return run_units(rt::backward_weights);
      case kReceiveValues:
        return links_->expect_values(micro_batch, chunk);
      case kReceiveGradients:
        return links_->expect_gradients(micro_batch, chunk);
      case kSendValues:
        return links_->send_values(step, micro_batch, chunk);
      case kSendGradients:
        return links_->send_gradients(step, micro_batch, chunk);
      case kFinish:
        return step.finish(micro_batch);
    }
  }

  rt::Options options_;
  rt::Blueprint model_;
  std::optional<std::string> schedule_;
  int32_t stages_ = 1, stage_ = 0, chunks_per_stage_ = 1;
  std::vector<Chunk> chunks_;
  std::vector<double> costs_;             // by chunk
  std::vector<double> activation_sizes_;  // by stage, taken to follow its FLOPs
  bool defers_cheaply_ = false;
  std::optional<Links> links_;
  std::optional<ScheduleShape> shape_;  // of `program_`
  std::vector<Instruction> program_;
  bool warned_ = false;
};

}  // namespace
}  // namespace pp

RT_STRATEGY_PLUGIN(pp::Pipeline)
