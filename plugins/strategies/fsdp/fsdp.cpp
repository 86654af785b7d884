#include "sharding/sharder.h"

namespace {

class Fsdp : public sharding::Sharder {
 public:
  static constexpr const char* name = "fsdp";
  static constexpr const char* summary = "Shards parameters, gradients and optimizer state";

  static std::vector<rt::Option> options() {
    return sharding::fsdp_options(rt::Option::integer(
        "size", "The number of ranks to shard over. Default: all remaining ranks"));
  }

  Fsdp(const rt::Options& options, const rt::Blueprint& model, const rt::Layout& layout)
      : Sharder(model, sharding::fsdp_policy(options)) {
    layout.claim(RT_AXIS_SHARD, options.find<int64_t>("size").value_or(RT_REMAINING_RANKS));
  }
};

}  // namespace

RT_STRATEGY_PLUGIN(Fsdp)
