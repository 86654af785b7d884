#include "sharding/sharder.h"

namespace {

constexpr int64_t kBucketMb = 160;

sharding::Policy policy_of(const rt::Options& options) {
  const auto level = options.get<std::string>("level"), outer = options.get<std::string>("outer");
  if (level == "no_shard" && outer == "shard_optimizer") {
    options.refuse("outer", "shard_optimizer needs a level that shards; use level = \"optim\"");
  }
  const uint32_t inner = RT_AXIS_SHARD | RT_AXIS_CONTEXT, sharded = level == "no_shard" ? 0 : inner;
  return {.shard_axes = sharded,
          .replica_axes = (RT_AXIS_REPLICATE | inner) & ~sharded,
          .replicas_share_update = outer == "shard_optimizer",
          .frees_values = level == "optim_grads_params",
          .frees_gradients = level.starts_with("optim_grads"),
          .permanent_buffers = true,
          .registers_buffers = options.get<bool>("nccl_ub"),
          .overlap_gather = options.get<bool>("overlap_param_gather"),
          .overlap_reduce = options.get<bool>("overlap_grad_reduce")};
}

class MegatronFsdp : public sharding::Sharder {
 public:
  static constexpr const char* name = "megatron_fsdp";
  static constexpr const char* summary = "Shards to a chosen level, in permanent buffers";

  static std::vector<rt::Option> options() {
    using rt::Option;
    return {
        Option::integer("size",
                        "The number of ranks to shard over. Default: all remaining ranks, or those "
                        "of one node if `outer` is set")
            .at_least(1),
        Option::string("level",
                       "What to shard: nothing, optimizer state (ZeRO-1), also gradients (ZeRO-2), "
                       "or also parameters (ZeRO-3)")
            .defaults_to("'optim_grads_params'")
            .one_of("no_shard|optim|optim_grads|optim_grads_params"),
        Option::string("outer",
                       "How groups of `size` ranks are combined: as replicas, or as replicas that "
                       "shard the optimizer state")
            .defaults_to("'none'")
            .one_of("none|replicate|shard_optimizer"),
        sharding::bucket_option(
            "The bucket size, in MiB of fp32 gradients. Default: 160, or less for a small model"),
        Option::boolean("overlap_param_gather",
                        "All-gather the next unit's weights while this one computes")
            .defaults_to("true"),
        Option::boolean("overlap_grad_reduce",
                        "Reduce a unit's gradients while the next one computes")
            .defaults_to("true"),
        Option::boolean("nccl_ub",
                        "Register the permanent buffers with NCCL, which avoids copies. It has no "
                        "effect on the CPU")
            .defaults_to("false"),
    };
  }

  MegatronFsdp(const rt::Options& options, const rt::Blueprint& model, const rt::Layout& layout)
      : Sharder(model, sharding::with_buckets(policy_of(options), options, kBucketMb)) {
    const bool has_outer = options.get<std::string>("outer") != "none";
    if (has_outer) layout.claim(RT_AXIS_REPLICATE, RT_REMAINING_RANKS);
    layout.claim(RT_AXIS_SHARD, options.find<int64_t>("size").value_or(
                                    has_outer ? RT_HOST_RANKS : RT_REMAINING_RANKS));
  }
};

}  // namespace

RT_STRATEGY_PLUGIN(MegatronFsdp)
