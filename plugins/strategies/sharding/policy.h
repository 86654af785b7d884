#pragma once

#include <runtime/option.hpp>

namespace sharding {

enum class Reshard : uint8_t { kAlways, kNever, kExceptLast };

// The settings in which ddp, fsdp, hsdp and megatron_fsdp differ.
struct Policy {
  // Each rank along these axes updates one slice of every bucket.
  uint32_t shard_axes = 0;
  // Ranks along these axes hold the same slice, and all-reduce its gradient once per step.
  uint32_t replica_axes = 0;
  // If set, each replica updates only a part of that slice.
  bool replicas_share_update = false;

  // If set, the unsharded buffers exist only while their unit runs.
  bool frees_values = true;
  bool frees_gradients = true;
  // If set, freed buffers return to a permanent double buffer, and not to the allocator.
  bool permanent_buffers = false;
  bool registers_buffers = false;  // registers the permanent buffers with NCCL
  // If set, the shard and its gradient stay in CPU memory. This requires both `frees_` settings.
  bool offloads = false;

  Reshard reshard_after_forward = Reshard::kExceptLast;
  bool overlap_gather = true;
  bool overlap_reduce = true;
  int64_t bucket_elements = 0;  // 0 for one bucket per unit
  // If set, buckets that span units are smaller than that for a small model.
  bool shrinks_buckets = false;
};

// These give the options that fsdp and hsdp share, starting with `size`, and the resulting policy.
std::vector<rt::Option> fsdp_options(const rt::Option& size);
Policy fsdp_policy(const rt::Options& options);

rt::Option bucket_option(const char* help);
// Returns `policy` with the bucket size that the options give.
Policy with_buckets(Policy policy, const rt::Options& options, int64_t default_mb);

}  // namespace sharding
