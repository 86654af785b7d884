// What downloads need of libcurl and OpenSSL. A build without those has no_network.cpp.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/file.h"

namespace runtime::hub {

// Null if this build can download, else why not.
const char* missing_network();

struct Request {
  std::string address;
  std::string token;  // goes to the address's own host and port alone
  int64_t timeout_seconds = 0;
  int64_t first_byte = 0;
  // Gets the body of a successful answer, piece by piece. `offset` is from the file's start, to
  // which a server may go back in spite of `first_byte`.
  std::function<void(int64_t offset, std::string_view bytes)> receive;
};

struct Response {
  int status = 0;           // 0 without an answer
  std::string problem;      // of the connection, if it failed or broke off
  bool is_lasting = false;  // that problem
  int64_t retry_after_seconds = 0;
  std::string explanation, links, rate_limit;  // the headers X-Error-Message, Link and RateLimit
};

// Follows redirects.
Response get(const Request& request);

// For a path in an address; slashes stay.
std::string escaped(const std::string& path);

// In hex: the file's SHA-256, or the SHA-1 by which git knows it.
std::string sha256_of(const fs::path& file);
std::string git_hash_of(const fs::path& file);

}  // namespace runtime::hub
