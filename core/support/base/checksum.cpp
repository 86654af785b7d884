#include "base/checksum.h"

#include <fmt/format.h>
#include <xxhash.h>

namespace runtime {

std::string checksum(std::string_view bytes) {
  return fmt::format("{:016x}", XXH3_64bits(bytes.data(), bytes.size()));
}

}  // namespace runtime
