#pragma once

#include <deque>
#include <vector>

#include "sharding/bucket.h"

namespace sharding {

// Sorts a model's parameters into buckets, and gathers, frees and reduces them as units run.
class Sharder {
 public:
  Sharder(const rt::Blueprint& model, const Policy& policy) : model_(model), policy_(policy) {}

  void setup(const rt::Layout& layout);
  void on_event(const rt_event& event);

 private:
  void gather_for(const rt_event& event);
  void after_forward(const rt_event& event);
  void after_backward(const rt_event& event);
  // The trainable buckets whose gradient the unit's backward pass completes.
  std::vector<Bucket*> completed_by(int32_t unit) const;

  rt::Blueprint model_;
  Policy policy_;
  SharedBlocks blocks_;
  std::deque<Bucket> buckets_;
  std::vector<std::vector<Bucket*>> by_unit_;
  std::vector<Bucket*> reducing_, summing_, offloading_;  // completed last, and in the turns before
};

}  // namespace sharding
