#pragma once

#include <runtime/strategy.hpp>

#include <vector>

namespace sharding {

// Parameters of one kind in flat buffers, of which each rank of a group keeps an equal stretch.
// The whole buffers have storage only while they are in use.
class Bucket {
 public:
  // Allocates the shards and places the parameters.
  Bucket(const rt::Layout& layout, const std::vector<int32_t>& parameters, uint32_t shard_axes);

  bool trainable() const { return static_cast<bool>(gradients_); }

  // Each of these does nothing if it is already done.
  void start_gather();
  void finish_gather();
  void release_values();

  void begin_step() { has_gradient_ = false; }
  // Gives backward passes zeroed gradients to add to.
  void open_gradients();
  void start_reduce();
  // Adds the sum over ranks to this rank's shard, and frees the whole gradients.
  void finish_reduce();

 private:
  rt::Group group_;
  rt_dtype reduce_dtype_;
  rt::Tensor values_, gradients_;                  // whole
  rt::Tensor master_, working_, master_gradient_;  // this rank's stretch
  rt::Tensor received_;
  rt::Work gathering_, reducing_;
  bool gathered_ = false, gradients_open_ = false, has_gradient_ = false;
};

}  // namespace sharding
