// `runtime plan` estimates a job's memory, traffic and speed. It needs no GPU, other ranks, weights
// or data.
#pragma once

#include "launch/launcher.h"

namespace runtime {

struct PlanRequest {
  int ranks = 1;  // per node if `nodes` is set, and in total otherwise
  std::optional<int> nodes;
  std::vector<std::string> shape;  // NAME=SIZE
  std::optional<double> device_bytes;
  // The defaults approximate a cluster of H100s. Bandwidths are in GB/s, for one rank.
  double tflops = 400, node_bandwidth = 300, network_bandwidth = 40;
};

void print_plan(const Invocation& given, const PlanRequest& request);

}  // namespace runtime
