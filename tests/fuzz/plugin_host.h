// The little of the host that the plugins' readers call. It is in place when the program starts.
#pragma once

#include <runtime/option.hpp>

#include "harness.h"

namespace fuzz {

// Sets only max_skipped, to 1.
inline const rt::Options kOptions(nullptr);

}  // namespace fuzz
