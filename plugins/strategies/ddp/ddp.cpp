#include "sharding/sharder.h"

namespace {

class Ddp : public sharding::Sharder {
 public:
  static constexpr const char* name = "ddp";
  static constexpr const char* summary =
      "Replicates the model, and all-reduces gradients once per step";

  static std::vector<rt::Option> options() {
    return {rt::Option::integer("size", "The number of replicas. Default: all remaining ranks")
                .at_least(1),
            sharding::bucket_option().defaults_to("25")};
  }

  Ddp(const rt::Options& options, const rt::Blueprint& model, const rt::Layout& layout)
      : Sharder(model, {.replica_axes = RT_AXIS_REPLICATE | RT_AXIS_CONTEXT,
                        .frees_values = false,
                        .frees_gradients = false,
                        .bucket_elements = sharding::bucket_elements(options)}) {
    layout.claim(RT_AXIS_REPLICATE, options.find<int64_t>("size").value_or(RT_REMAINING_RANKS));
  }
};

}  // namespace

RT_STRATEGY_PLUGIN(Ddp)
