#pragma once

#include <string>

#include "comm/world.h"

namespace runtime {

// Reports on the device, checks its kernels and collectives, and times it. `device` is a value of
// run.device. Throws if a check fails on any rank.
void run_doctor(const std::string& device, const World& world);

}  // namespace runtime
