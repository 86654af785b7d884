// `runtime check` runs the conformance tests on one plugin, each in a separate process.
#pragma once

#include "launch/launcher.h"

namespace runtime {

// The config `given.file`, or by default a small one from the SDK, supplies the other plugins.
// Throws if any test fails.
void check_plugin(const std::string& path, Invocation given);

}  // namespace runtime
