#include "sharding/policy.h"

#include <cmath>

namespace sharding {

using rt::Option;

std::vector<Option> fsdp_options(const Option& size) {
  return {
      size.at_least(1),
      Option::string("reshard_after_forward",
                     "Whether a unit's weights are freed between its forward and backward pass")
          .defaults_to("'except_last'")
          .one_of("always|never|except_last"),
      Option::boolean("prefetch", "All-gather the next unit's weights while this one computes")
          .defaults_to("true"),
      Option::boolean(
          "offload",
          "Keep weights, gradients and optimizer state in CPU memory, and update them on the CPU")
          .defaults_to("false")};
}

Policy fsdp_policy(const rt::Options& options) {
  const auto reshard = options.get<std::string>("reshard_after_forward");
  // Ranks along the context axis compute with the same weights, so they can shard them too.
  return {.shard_axes = RT_AXIS_SHARD | RT_AXIS_CONTEXT,
          .replica_axes = RT_AXIS_REPLICATE,
          .offloads = options.get<bool>("offload"),
          .reshard_after_forward = reshard == "always"  ? Reshard::kAlways
                                   : reshard == "never" ? Reshard::kNever
                                                        : Reshard::kExceptLast,
          .overlap_gather = options.get<bool>("prefetch")};
}

Option bucket_option(const char* help) {
  return Option::real("bucket_mb", help).above(0).at_most(1 << 20);
}

Policy with_buckets(Policy policy, const rt::Options& options, int64_t default_mb) {
  const std::optional<double> chosen = options.find<double>("bucket_mb");
  policy.bucket_elements =
      static_cast<int64_t>(std::ceil(chosen.value_or(default_mb) * (1 << 20) / sizeof(float)));
  policy.shrinks_buckets = !chosen;
  return policy;
}

}  // namespace sharding
