// Selects this process's device and dtypes from [run] and [precision].
#pragma once

#include "comm/world.h"
#include "settings/settings.h"

namespace runtime {

// This also sets up the compute threads and the CPU allocator.
void select_device(const RunSettings& run, const PrecisionSettings& precision, const World& world);
// Selects meta tensors for a dry run. They model a GPU, unless `run` asks for the CPU.
void select_dry_device(const RunSettings& run, const PrecisionSettings& precision);

}  // namespace runtime
