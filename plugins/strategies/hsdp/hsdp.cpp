#include "sharding/sharder.h"

namespace {

class Hsdp : public sharding::Sharder {
 public:
  static constexpr const char* name = "hsdp";
  static constexpr const char* summary =
      "Shards within groups of ranks, and replicates across them";

  static std::vector<rt::Option> options() {
    return sharding::fsdp_options(rt::Option::integer(
        "size", "The number of ranks to shard over. Default: the remaining ranks of one node"));
  }

  Hsdp(const rt::Options& options, const rt::Blueprint& model, const rt::Layout& layout)
      : Sharder(model, sharding::fsdp_policy(options)) {
    layout.claim(RT_AXIS_REPLICATE, RT_REMAINING_RANKS);
    layout.claim(RT_AXIS_SHARD, options.find<int64_t>("size").value_or(RT_HOST_RANKS));
  }
};

}  // namespace

RT_STRATEGY_PLUGIN(Hsdp)
