#pragma once

#include <string>

#include "comm/world.h"

namespace runtime {

struct DoctorOptions {
  std::string device = "auto";  // as run.device
  bool large = false;           // checks the kernels on very large tensors instead
};

// Reports on the device, checks its kernels and collectives, and times it. Throws if a check fails
// on any rank.
void run_doctor(const DoctorOptions& options, const World& world);

}  // namespace runtime
