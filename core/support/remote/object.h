#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/error.h"

namespace runtime::remote {

struct Object {
  int64_t size = 0;
  std::string version;  // an ETag, or the Hub's hash
};

// Maps names to objects. A name without one is a folder.
using Entries = std::map<std::string, std::optional<Object>>;

[[noreturn]] inline void fail_as_changed(const std::string& url) {
  fail("{} was changed or deleted while this job used it; restore it, or run the command again",
       url);
}

}  // namespace runtime::remote
