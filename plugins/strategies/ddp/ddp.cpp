#include "sharding/sharder.h"

namespace {

constexpr int64_t kBucketMb = 25;

class Ddp : public sharding::Sharder {
 public:
  static constexpr const char* name = "ddp";
  static constexpr const char* summary =
      "Replicates the model, and all-reduces gradients once per step";

  static std::vector<rt::Option> options() {
    return {
        rt::Option::integer("size", "The number of replicas. Default: all remaining ranks")
            .at_least(1),
        sharding::bucket_option(
            "The bucket size, in MiB of fp32 gradients. Default: 25, or less for a small model")};
  }

  Ddp(const rt::Options& options, const rt::Blueprint& model, const rt::Layout& layout)
      : Sharder(model, sharding::with_buckets({.replica_axes = RT_AXIS_REPLICATE | RT_AXIS_CONTEXT,
                                               .frees_values = false,
                                               .frees_gradients = false},
                                              options, kBucketMb)) {
    layout.claim(RT_AXIS_REPLICATE, options.find<int64_t>("size").value_or(RT_REMAINING_RANKS));
  }
};

}  // namespace

RT_STRATEGY_PLUGIN(Ddp)
