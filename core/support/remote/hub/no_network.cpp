#include "base/error.h"
#include "remote/hub/network.h"

namespace runtime::hub {

const char* why_downloads_are_disabled() {
  return "this program was built without libcurl and OpenSSL, and cannot download; fill the cache "
         "with `hf download`, or build it again with those";
}

Response get(const Request& /*request*/) {
  fail("{}", why_downloads_are_disabled());
}

std::string escaped(const std::string& path) {
  return path;
}

std::string sha256_of(const fs::path& /*file*/) {
  fail("{}", why_downloads_are_disabled());
}

std::string git_hash_of(const fs::path& /*file*/) {
  fail("{}", why_downloads_are_disabled());
}

}  // namespace runtime::hub
