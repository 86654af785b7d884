// Rejects a value that this ABI version does not define, so that a later version can give it a
// meaning. `last` is the highest constant of its kind in abi.h, and `what` starts the message.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/error.h"

namespace runtime {

// `last` is the highest of its kind in abi.h, and `what` opens the message.

inline void check_constant(int32_t value, int32_t last, std::string_view what) {
  if (value < 0 || value > last)
    fail("{}: got {}, expected one of the constants in abi.h, from 0 to {}", what, value, last);
}

inline void check_flags(uint64_t flags, uint64_t last, std::string_view what) {
  if (flags >= 2 * last)
    fail("{}: got the flags {:#x}, expected only those in abi.h, up to {:#x}", what, flags, last);
}

}  // namespace runtime
