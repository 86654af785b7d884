// Limits on TOML text. toml++ limits nested values, but not dotted keys, which nest tables too and
// can overflow the stack.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace runtime {

struct LimitExceeded {
  size_t line;
  std::string what;
};

// Throws LimitExceeded. The text need not be valid.
void check_toml_limits(std::string_view toml);

}  // namespace runtime
