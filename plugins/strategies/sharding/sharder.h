#pragma once

#include <deque>
#include <vector>

#include "sharding/bucket.h"

namespace sharding {

// Packs a model's parameters into buckets, and all-gathers, frees and reduces them as units run.
class Sharder {
 public:
  Sharder(const rt::Blueprint& model, const Policy& policy) : model_(model), policy_(policy) {}

  void setup(const rt::Layout& layout);
  void on_event(const rt_event& event);

 private:
  void gather_for(const rt_event& event);
  void before_forward(const rt_event& event);
  void after_forward(const rt_event& event);
  void on_gradient_ready(const rt_event& event);
  void release_values(int32_t unit);
  void after_backward(const rt_event& event);
  // Returns the trainable buckets whose gradient is complete after this unit's backward pass, in
  // the order in which that pass usually completes them.
  std::vector<Bucket*> completed_by(int32_t unit) const;

  rt::Blueprint model_;
  Policy policy_;
  bool frees_gradients_ = false;  // in some bucket
  SharedBlocks blocks_;
  std::deque<Bucket> buckets_;
  std::vector<std::vector<Bucket*>> by_unit_;
  int32_t kept_unit_ = -1;  // Its forward pass has just ended, and its weights are still there.
  // The buckets of the last three units, newest first.
  std::vector<Bucket*> reducing_, summing_, offloading_;
};

}  // namespace sharding
