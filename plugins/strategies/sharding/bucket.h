#pragma once

#include "sharding/packing.h"
#include "sharding/policy.h"
#include "sharding/reduction.h"

namespace sharding {

struct SharedBlocks {
  Allocator allocator;
  DoubleBuffer values, gradients, staging;
};

// Parameters of one kind, end to end in flat buffers:
//
//   whole   what units compute with
//   shard   this rank's stretch of the whole, along the shard axes
//   master  what this rank updates: the shard, or its part of it along the replica axes
//
// A smaller one is an alias of the larger one wherever that is always there. Offloaded, the shard
// is in main memory, and its gradient is on the device only while it is being summed.
class Bucket {
 public:
  // Allocates the buffers, and places the parameters.
  Bucket(const rt::Layout& layout, const BucketPlan& plan, const Policy& policy,
         SharedBlocks& blocks);

  // The last unit to add to its gradient; -1 if no unit uses it.
  int32_t first_unit() const { return first_unit_; }
  bool trainable() const { return static_cast<bool>(gradients_); }

  // Each of these does nothing if it is already done.
  void start_gather();
  void finish_gather();
  void release_values();
  void weights_changed();

  void begin_step() { whole_is_open_ = shard_has_gradient_ = false; }
  // Gives backward passes gradients to add to.
  void open_gradients();
  // After the last unit's backward pass of a micro-batch.
  void start_reduce(bool last_micro_batch);
  // Takes the shard's sum, frees the whole gradients, and after the last micro-batch starts the
  // sum over replicas.
  void finish_shard_sum();
  // Then, if offloaded, starts the copy to main memory.
  void finish_replica_sum();
  void finish_offload();
  void finish_reduce();
  // Until the next `open_gradients`, when updating in the backward pass.
  void release_gradients();

 private:
  void place(const Policy& policy, const std::vector<int64_t>& starts) const;
  void start_offload();

  rt::Layout layout_;
  std::vector<int32_t> parameters_;
  rt::Group shards_, replicas_;
  int32_t first_unit_;
  bool frees_values_, shares_update_ = false;

  Buffer values_;
  rt::Tensor value_shard_, master_, working_;
  rt::Work gathering_;
  bool gathered_ = false;

  Buffer gradients_,
      gradient_shard_;  // the second only if the first is freed between micro-batches
  Reduction shard_sum_, replica_sum_;
  rt::Tensor offloaded_gradient_;
  rt::Work fetching_, offloading_;
  bool is_offloading_ = false;
  bool whole_is_open_ = false, shard_has_gradient_ = false, is_last_micro_batch_ = false;
};

}  // namespace sharding
