#pragma once

#include <deque>
#include <vector>

#include "comm/communicator.h"
#include "model/parameter.h"

namespace runtime {

// All-reduces the master gradients of replicated parameters, along the mesh axes that no strategy
// reduces them over.
class GradientSums {
 public:
  // Creates the groups. All ranks call it together, each with the parameters that it has.
  GradientSums(Communicator& communicator, const std::vector<Parameter*>& parameters);

  // Notes that the backward pass has completed a gradient, whose all-reduce may then start.
  void on_ready(const Parameter& parameter);
  // Starts the remaining all-reduces, and waits for all.
  void finish();

 private:
  struct Bucket {
    Group* group;
    Tensors gradients;
    const Parameter* awaited = nullptr;  // if null, the bucket starts after the backward pass
  };
  struct InFlight {
    const Bucket* bucket;
    at::Tensor joined;
    Work work;
  };

  void start_next();
  void finish_oldest();

  const Device& device_;
  std::vector<Bucket> buckets_;  // in the order in which every rank starts them
  size_t started_ = 0;
  std::set<const Parameter*> ready_;
  std::deque<InFlight> in_flight_;
};

}  // namespace runtime
