#pragma once

#include "cli/launcher.h"

namespace runtime {

using Printer = std::function<void(const std::string& lines)>;

// Trains for a few steps in fp32, on the given layout and on one rank, and prints how they compare.
// Throws if they differ.
void verify(const Invocation& given, int steps, const Printer& print);

}  // namespace runtime
