#pragma once

#include <deque>
#include <string>
#include <vector>

#include "sharding/bucket.h"

namespace sharding {

struct Policy {
  uint32_t shard_axes = RT_AXIS_SHARD;
  std::string reshard_after_forward = "except_last";
  bool prefetch = true;
};

// Sorts a model's parameters into buckets, and gathers, frees and reduces them as units run.
class Sharder {
 public:
  Sharder(const rt::Blueprint& model, Policy policy);

  void setup(const rt::Layout& layout);
  void on_event(const rt_event& event);

 private:
  struct Entry {
    Bucket bucket;
    int32_t first_unit;  // the last to add to its gradient
  };

  void gather_for(const rt_event& event);
  void after_forward(const rt_event& event);
  void after_backward(const rt_event& event);
  void finish_reductions();

  rt::Blueprint model_;
  Policy policy_;
  std::deque<Entry> buckets_;
  std::vector<std::vector<Entry*>> by_unit_;
  std::vector<Bucket*> reducing_;
};

}  // namespace sharding
