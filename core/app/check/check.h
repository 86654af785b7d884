// `runtime check`: conformance tests for one plugin, each in a process of its own.
#pragma once

#include "launch/launcher.h"

namespace runtime {

// `given.file` supplies the other plugins; if it is empty, a small config that comes with the SDK
// does. Fails if any test does.
void check_plugin(const std::string& path, Invocation given);

}  // namespace runtime
