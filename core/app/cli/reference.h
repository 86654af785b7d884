#pragma once

#include <string>

namespace runtime {

// Returns docs/reference.md, which lists every key of the host and of the installed plugins.
std::string config_reference();

}  // namespace runtime
