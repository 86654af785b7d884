#include "base/error.h"
#include "hf/network.h"

namespace runtime::hub {

const char* missing_network() {
  return "this program was built without libcurl and OpenSSL, and cannot download; fill the cache "
         "with `hf download`, or build it again with those";
}

Response get(const Request& /*request*/) {
  fail("{}", missing_network());
}

std::string escaped(const std::string& path) {
  return path;
}

std::string sha256_of(const fs::path& /*file*/) {
  fail("{}", missing_network());
}

std::string git_hash_of(const fs::path& /*file*/) {
  fail("{}", missing_network());
}

}  // namespace runtime::hub
