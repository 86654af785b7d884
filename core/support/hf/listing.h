// The files of a repository at one commit.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace runtime::hub {

constexpr size_t kMaxListingBytes = 1 << 26, kMaxListedFiles = 100'000;

struct ListedFile {
  int64_t size = 0;
  std::string git_hash;
  std::string sha256;  // of a file in large-file storage, whose `git_hash` is only its pointer's

  // Its name among the cache's blobs.
  const std::string& hash() const { return sha256.empty() ? git_hash : sha256; }
};

// By their paths.
using Listing = std::map<std::string, ListedFile>;

// These two refuse a path or a hash that could lead out of the cache.
// Adds one page of the Hub's answer.
void add_page(const std::string& page, Listing& listing);
// In the format of huggingface_hub's trees/COMMIT.json.
Listing from_stored(const std::string& text);
std::string to_stored(const Listing& listing);

}  // namespace runtime::hub
