// The files of a repository at one commit.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

namespace runtime::hub {

constexpr size_t kMaxListingBytes = 1 << 26, kMaxListedFiles = 100'000;

struct ListedFile {
  int64_t size = 0;
  std::string git_hash;
  std::string sha256;  // set for a Git LFS file, whose `git_hash` covers only its pointer

  // Returns the file's name among the cache's blobs.
  const std::string& hash() const { return sha256.empty() ? git_hash : sha256; }
};

// Maps each file's path to its size and hashes.
using Listing = std::map<std::string, ListedFile>;

// Holds what is directly in one folder, by the paths in the repository.
struct Folder {
  Listing files;
  std::set<std::string> folders;
};

// Adds one page of the Hub's response. This and from_stored reject a path or a hash that could lead
// out of the cache.
void add_page(const std::string& page, Folder& listed);
// These use the format of huggingface_hub's trees/COMMIT.json.
Listing from_stored(const std::string& text);
std::string to_stored(const Listing& listing);

}  // namespace runtime::hub
