// Limits on TOML text. toml++ limits nested values, but not dotted keys, which nest tables too and
// can overflow the stack.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace runtime {

struct PastLimit {
  size_t line;
  std::string what;
};

// Throws PastLimit. The text need not be valid.
void check_toml_limits(std::string_view toml);

}  // namespace runtime
