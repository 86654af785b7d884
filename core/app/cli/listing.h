#pragma once

#include <optional>
#include <string>

namespace runtime {

// Prints what is installed, or one plugin's options.
void print_plugins(const std::optional<std::string>& name);

// The host's own config keys, for `runtime run --help`.
std::string describe_host_options();

}  // namespace runtime
