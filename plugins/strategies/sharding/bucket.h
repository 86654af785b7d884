#pragma once

#include "sharding/packing.h"
#include "sharding/policy.h"
#include "sharding/reduction.h"

namespace sharding {

struct SharedBlocks {
  Allocator allocator;
  DoubleBuffer values, gradients, staging;
};

// A bucket holds parameters of one kind, concatenated in flat buffers:
//
//   whole   the unsharded values that units compute with
//   shard   this rank's slice of the whole, along the shard axes
//   master  what this rank updates: the shard, or its slice of it along the replica axes
//
// A smaller buffer aliases the larger one if that is never freed. With offloading, the shard is in
// CPU memory, and its gradient is on the device only while it is being reduced.
class Bucket {
 public:
  // Allocates the buffers, and places the parameters.
  Bucket(const rt::Layout& layout, const BucketPlan& plan, const Policy& policy,
         SharedBlocks& blocks);

  // Returns the first unit that uses the bucket, which is the last to add to its gradient, or -1.
  int32_t first_unit() const { return first_unit_; }
  bool is_shared() const { return is_shared_; }
  bool trainable() const { return static_cast<bool>(gradients_); }

  // Each of these does nothing if it is already done.
  void start_gather();
  void finish_gather();
  void release_values();
  void weights_changed();

  void begin_step();
  // Notes that a parameter's gradient is complete in this step, if it is one of the bucket's.
  void mark_ready(int64_t parameter) { unready_.erase(parameter); }
  bool is_ready() const { return unready_.empty(); }
  // If this rank alone offloads the bucket, this starts to fetch the earlier micro-batches'
  // gradients, so that the next one adds to them as it would without offloading.
  void prefetch_gradients();
  // Allocates the gradients that backward passes accumulate into.
  void open_gradients();
  // Call this once a micro-batch has added all its gradients. After the last, it does nothing more.
  void start_reduce(bool last_micro_batch);
  // Waits for the reduce-scatter and frees the unsharded gradients. After the last micro-batch, it
  // starts the reduction across replicas.
  void finish_shard_sum();
  // Waits for the reduction across replicas. With offloading, it then starts the copy to CPU
  // memory.
  void finish_replica_sum();
  // Returns whether that reduction holds memory until it is finished.
  bool replica_sum_holds_memory() const { return offloaded_gradient_ || replica_sum_.is_staged(); }
  void finish_offload();
  void finish_reduce();
  // Frees the gradients until the next `open_gradients`, when the optimizer runs in the backward
  // pass.
  void release_gradients();

 private:
  void place(const Policy& policy, const std::vector<int64_t>& starts) const;
  void start_offload();

  rt::Layout layout_;
  std::vector<int32_t> parameters_;
  std::set<int64_t> unready_;
  rt::Group shards_, replicas_;
  int32_t first_unit_;
  bool is_shared_, frees_values_, shares_update_ = false;

  Buffer values_;
  rt::Tensor value_shard_, master_, working_;
  rt::Work gathering_;
  bool gathered_ = false;

  Buffer gradients_,
      gradient_shard_;  // used only if `gradients_` is freed between micro-batches
  Reduction shard_sum_, replica_sum_;
  rt::Tensor offloaded_gradient_;
  rt::Work fetching_, offloading_;
  bool is_offloading_ = false;
  bool whole_is_open_ = false, shard_has_gradient_ = false, is_last_micro_batch_ = false;
};

}  // namespace sharding
