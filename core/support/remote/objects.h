// Reads data and weights at URLs. A process keeps to the first listing of a folder, and to the
// first version of an object, that it sees. Any thread may call these.
#pragma once

#include <memory>
#include <span>

#include "base/file.h"
#include "remote/object.h"

namespace runtime::remote {

struct Status {
  std::optional<Object> object;
  bool is_folder = false;
};

Status status_of(const fs::path& url);
// The result is empty if there is no such folder.
std::shared_ptr<const Entries> entries_in(const fs::path& url);
// Refuses a URL that names no object.
Object object_at(const fs::path& url);

// Both fail if the object has changed. The first goes through the block cache, and the second
// suits a large range that is read once.
void read_cached(const fs::path& url, int64_t offset, std::span<char> out);
void read_directly(const fs::path& url, int64_t offset, std::span<char> out);

}  // namespace runtime::remote
