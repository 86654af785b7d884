// Keeps blocks of remote objects on disk, within remote.cache_gib, and drops the least recently
// used. Any number of processes share the cache, and only one of them fetches a block.
#pragma once

#include <functional>
#include <span>

#include "remote/object.h"

namespace runtime::remote {

using Fetch = std::function<void(int64_t offset, std::span<char> out)>;

// A reader that has come from the previous block also fetches the next few.
void read_through_cache(const std::string& url, const Object& object, const Fetch& fetch,
                        int64_t offset, std::span<char> out);

}  // namespace runtime::remote
