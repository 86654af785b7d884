#pragma once

#include "cli/launcher.h"

namespace runtime {

// Trains for a few steps in fp32, on the given layout and on one rank, and prints how they compare.
// Throws if they differ.
void verify(const Invocation& given, int steps);

}  // namespace runtime
