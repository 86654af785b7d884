// `runtime plan`: a job's layout, memory and traffic, with no device, no other rank, no weights and
// no data.
#pragma once

#include "launch/launcher.h"

namespace runtime {

struct PlanRequest {
  int ranks = 1;  // on each of `hosts`, or without those in all
  std::optional<int> hosts;
  std::vector<std::string> shape;  // NAME=SIZE
  std::optional<double> device_bytes;
};

void print_plan(const Invocation& given, const PlanRequest& request);

}  // namespace runtime
