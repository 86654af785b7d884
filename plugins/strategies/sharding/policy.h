#pragma once

#include <runtime/option.hpp>

namespace sharding {

enum class Reshard : uint8_t { kAlways, kNever, kExceptLast };

// What ddp, fsdp, hsdp and megatron_fsdp differ in.
struct Policy {
  // Each rank along these axes updates its own stretch of every bucket.
  uint32_t shard_axes = 0;
  // Ranks along these have the same stretch, and sum its gradient once a step.
  uint32_t replica_axes = 0;
  // The replicas, too, each update only a part of that stretch.
  bool replicas_share_update = false;

  // Whether the whole buffers exist only while their unit runs.
  bool frees_values = true;
  bool frees_gradients = true;
  // Freed buffers go back to a pair of permanent ones, and not to the allocator.
  bool permanent_buffers = false;
  bool registers_buffers = false;  // the permanent ones, with NCCL
  // The shard and its gradient stay in main memory. The whole buffers must be freed.
  bool offloads = false;

  Reshard reshard_after_forward = Reshard::kExceptLast;
  bool overlap_gather = true;
  bool overlap_reduce = true;
  int64_t bucket_elements = 0;  // 0 for one bucket a unit
};

// The options that fsdp and hsdp share, after `size`, and a policy with their values.
std::vector<rt::Option> fsdp_options(const rt::Option& size);
Policy fsdp_policy(const rt::Options& options);

rt::Option bucket_option();
int64_t bucket_elements(const rt::Options& options);

}  // namespace sharding
