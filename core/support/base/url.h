// A path may be the URL of an object store. std::filesystem joins and splits those correctly, but
// would mangle one that it normalises or makes absolute.
#pragma once

#include "base/file.h"

namespace runtime {

inline bool is_s3(const fs::path& path) {
  return path.native().starts_with("s3://");
}

inline bool is_url(const fs::path& path) {
  return is_s3(path) || path.native().starts_with("hf://");
}

// Drops trailing slashes, so that a folder has one spelling.
inline std::string plain_url(const fs::path& url) {
  return url.native().substr(0, url.native().find_last_not_of('/') + 1);
}

// Returns what is wrong if `text` has the form of a URL but cannot be used, or else "". The result
// quotes nothing that may be a secret.
std::string problem_with_url(const std::string& text);

// Refuses a URL where only a local path works. `what` starts the message.
void check_is_local(const std::string& path, const std::string& what);

}  // namespace runtime
