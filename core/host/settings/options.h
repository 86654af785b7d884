#pragma once

#include <string>
#include <utility>
#include <vector>

#include "config/section.h"

namespace runtime {

// Returns the host's options by section. Plugins add theirs to each section that has the key
// `plugin`, and to [mix.NAME] and [validation], which also take the keys of [data].
const std::vector<std::pair<std::string, Declarations>>& host_options();
const Declarations& host_options(std::string_view section);
// Returns true for the keys of [model] and [validation] that are newer than ABI 1.0. A plugin's
// option of such a name takes the key's place.
bool yields_to_plugins(std::string_view key);

}  // namespace runtime
