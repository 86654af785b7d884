// Wraps the parts of libcurl and OpenSSL that downloads need. A build without them links
// no_network.cpp.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"

namespace runtime::hub {

// Returns null if this build can download, and the reason otherwise.
const char* why_downloads_are_disabled();

struct Request {
  std::string address;
  std::string token;  // never sent to another server after a redirect
  int64_t timeout_seconds = 0;
  int64_t first_byte = 0;
  std::optional<int64_t> last_byte;
  // Receives the body of a successful response in chunks. `offset` counts from the start of the
  // file, since a server may ignore `first_byte`.
  std::function<void(int64_t offset, std::string_view bytes)> receive;
};

struct Response {
  int status = 0;             // 0 without an answer
  std::string problem;        // the connection error, if any
  bool is_permanent = false;  // a retry cannot fix `problem`
  int64_t retry_after_seconds = 0;
  std::string explanation, links, rate_limit;  // the headers X-Error-Message, Link and RateLimit
};

// Sends a GET request, and follows redirects.
Response get(const Request& request);

// Percent-encodes a path for a URL, and keeps its slashes.
std::string escaped(const std::string& path);

// These return the file's SHA-256 and its git blob SHA-1, in hexadecimal.
std::string sha256_of(const fs::path& file);
std::string git_hash_of(const fs::path& file);

}  // namespace runtime::hub
