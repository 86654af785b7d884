#pragma once

#include <string>

namespace runtime {

// Every key of the host and of the installed plugins, in Markdown: docs/reference.md.
std::string config_reference();

}  // namespace runtime
