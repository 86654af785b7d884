#pragma once

#include <string>
#include <string_view>

namespace runtime {

// XXH3, 64 bits, as 16 hexadecimal digits.
std::string checksum(std::string_view bytes);

}  // namespace runtime
