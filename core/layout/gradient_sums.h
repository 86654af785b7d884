#pragma once

#include "layout/layout.h"

namespace runtime {

// Sums the master gradients over the ranks that store the same elements, along the axes that no
// strategy has seen to. All ranks call this together, with the parameters that they have.
void sum_over_replicas(Communicator& communicator, const std::vector<Parameter*>& parameters);
// Makes the groups for that ahead of the first step.
void connect_replicas(Communicator& communicator, const std::vector<Parameter*>& parameters);

}  // namespace runtime
