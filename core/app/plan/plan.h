// `runtime plan` estimates a job's memory and traffic. It needs no GPU, other ranks, weights or
// data.
#pragma once

#include "launch/launcher.h"

namespace runtime {

struct PlanRequest {
  int ranks = 1;  // per node if `nodes` is set, and in total otherwise
  std::optional<int> nodes;
  std::vector<std::string> shape;  // NAME=SIZE
  std::optional<double> device_bytes;
};

void print_plan(const Invocation& given, const PlanRequest& request);

}  // namespace runtime
