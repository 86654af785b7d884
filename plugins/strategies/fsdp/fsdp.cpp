#include "sharding/sharder.h"

namespace {

class Fsdp : public sharding::Sharder {
 public:
  static constexpr const char* name = "fsdp";
  static constexpr const char* summary = "Shards parameters, gradients and optimizer state";

  static std::vector<rt::Option> options() {
    using rt::Option;
    return {
        Option::integer("size", "The ranks to shard over. Default: all that are left").at_least(1),
        Option::string("reshard_after_forward",
                       "Whether a unit's weights are freed between its forward and backward pass")
            .defaults_to("'except_last'")
            .one_of("always|never|except_last"),
        Option::boolean("prefetch", "Gather the next unit's weights while this one computes")
            .defaults_to("true"),
    };
  }

  Fsdp(const rt::Options& options, const rt::Blueprint& model, const rt::Layout& layout)
      : Sharder(model, {.reshard_after_forward = options.get<std::string>("reshard_after_forward"),
                        .prefetch = options.get<bool>("prefetch")}) {
    layout.claim(RT_AXIS_SHARD, options.find<int64_t>("size").value_or(RT_REMAINING_RANKS));
  }
};

}  // namespace

RT_STRATEGY_PLUGIN(Fsdp)
