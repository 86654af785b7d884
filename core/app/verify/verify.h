#pragma once

#include "launch/launcher.h"

namespace runtime {

using Printer = std::function<void(const std::string& lines)>;

// Trains for a few steps in fp32, on the given layout and on one rank, and prints how they compare.
// Throws if they differ.
void verify(const Invocation& given, int steps, const Printer& print);

// Works like verify() with one override of [precision], but prints nothing, and compares only the
// replicas, the loss and the gradient norm.
void verify_roughly(const Invocation& given, const std::string& precision, int steps);

}  // namespace runtime
