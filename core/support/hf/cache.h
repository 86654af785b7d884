// One repository in huggingface_hub's cache: blobs/HASH holds the contents, snapshots/COMMIT/PATH
// links to them, and refs/REVISION names a commit. Any number of processes may use it at once.
#pragma once

#include <functional>
#include <optional>

#include "base/file.h"
#include "remote/hub/listing.h"

namespace runtime::hub {

class Cache {
 public:
  explicit Cache(const std::string& repository);

  fs::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

  std::optional<std::string> commit_of(const std::string& revision) const;
  std::optional<Listing> listing(const std::string& commit) const;
  // These two only warn of a failure, so that a cache that is read-only still works.
  void save_commit(const std::string& revision, const std::string& commit) const;
  void save_listing(const std::string& commit, const Listing& listing) const;

  // Lists the files that the snapshot holds now, without hashes.
  Listing present(const std::string& commit) const;
  bool has(const std::string& commit, const std::string& path, const ListedFile& file) const;

  // Adds the file to the snapshot. If its blob is still missing once the lock is held, `complete`
  // must finish downloading it to the given path, which may hold a partial download.
  void add(const std::string& commit, const std::string& path, const ListedFile& file,
           const std::function<void(const fs::path&)>& complete) const;

 private:
  fs::path folder_, locks_;
};

}  // namespace runtime::hub
