#pragma once

#include <optional>
#include <string>

namespace runtime {

// Prints the installed plugins, or one plugin's options.
void print_plugins(const std::optional<std::string>& name);

// Describes the host's config keys, for `runtime run --help`.
std::string describe_host_options();

}  // namespace runtime
