#pragma once

#include <string>
#include <string_view>

namespace runtime {

// Returns the 64-bit XXH3 hash as 16 hexadecimal digits.
std::string checksum(std::string_view bytes);

}  // namespace runtime
