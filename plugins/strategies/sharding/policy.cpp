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

Option bucket_option() {
  return Option::real("bucket_mb", "The bucket size, in MiB of fp32 gradients")
      .above(0)
      .at_most(1 << 20);
}

int64_t bucket_elements(const rt::Options& options) {
  return static_cast<int64_t>(
      std::ceil(options.get<double>("bucket_mb") * (1 << 20) / sizeof(float)));
}

}  // namespace sharding
