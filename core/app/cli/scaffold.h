// `runtime new` writes a working plugin project from the SDK's templates.
#pragma once

#include <string>

namespace runtime {

// Writes ./NAME, and prints the commands that build and run it. `kind` is model, strategy or data.
void write_plugin_project(const std::string& kind, const std::string& name);

}  // namespace runtime
