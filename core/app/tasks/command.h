// Implements `runtime sample`, `runtime prepare` and `runtime predict`.
#pragma once

#include "startup/startup.h"

namespace runtime {

struct TaskRequest {
  std::string name;  // the command's name
  std::string folder{};
  WeightChoice weights{};
};

void run_task(const TaskRequest& request, const Experiment& experiment, const World& world);

}  // namespace runtime
