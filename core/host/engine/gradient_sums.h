#pragma once

#include <utility>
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
  void all_reduce() const;

 private:
  void all_reduce_bucket(Group& group, const Tensors& gradients) const;

  const Device& device_;
  std::vector<std::pair<Group*, Tensors>> groups_;
};

}  // namespace runtime
