#include "hf/cache.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <utility>

#include "base/error.h"
#include "base/paths.h"
#include "base/text.h"
#include "config/hub_name.h"
#include "remote/hub/environment.h"

namespace runtime::hub {
namespace {

// If our listing were in trees/, huggingface_hub would reject the snapshot offline, because the
// README and the other weight formats are missing. So ours go in a separate folder, and both are
// read.
constexpr const char* kOwnListings = ".runtime-trees";

// Locks a blob as huggingface_hub does, with flock on a group-writable file.
class BlobLock {
 public:
  BlobLock(const fs::path& path, const std::string& subject) {
    fs::create_directories(path.parent_path());
    // The lock's holder may delete the file, and a lock on a deleted file excludes nobody.
    for (struct stat status{}; status.st_nlink == 0;) {
      if (descriptor_ >= 0) close(descriptor_);
      descriptor_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, kMode);
      if (descriptor_ < 0)
        throw fs::filesystem_error("lock", path, {errno, std::generic_category()});
      fchmod(descriptor_, kMode);  // fails for another user's file, which has it already
      if (!take(subject) || fstat(descriptor_, &status) != 0) {
        spdlog::warn("{} cannot be locked ({}), so others may download {} too", path.string(),
                     std::strerror(errno), subject);
        return;
      }
    }
  }
  BlobLock(const BlobLock&) = delete;
  BlobLock& operator=(const BlobLock&) = delete;
  ~BlobLock() { close(descriptor_); }

 private:
  static constexpr mode_t kMode = 0664;

  bool take(const std::string& subject) const {
    if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return true;
    if (errno != EWOULDBLOCK) return false;
    spdlog::info("waiting for another process, which is downloading {}", subject);
    while (flock(descriptor_, LOCK_EX) != 0) {
      if (errno != EINTR) return false;
    }
    return true;
  }

  int descriptor_ = -1;
};

bool has_size(const fs::path& path, int64_t size) {
  std::error_code absent;
  return std::cmp_equal(fs::file_size(path, absent), size);
}

void try_write(const fs::path& path, const std::string& contents) {
  try {
    fs::create_directories(path.parent_path());
    OutputFile file(temporary_path_in(path.parent_path()));
    file.write(contents);
    file.sync();
    fs::rename(temporary_path_in(path.parent_path()), path);
  } catch (const std::exception& error) {
    spdlog::warn("cannot update the cache: {}", error.what());
  }
}

void link_to(const fs::path& blob, const fs::path& link) {
  fs::create_directories(link.parent_path());
  const fs::path made = temporary_path_in(link.parent_path());
  fs::remove(made);
  std::error_code unsupported;
  fs::create_symlink(blob.lexically_relative(link.parent_path()), made, unsupported);
  fs::rename(unsupported ? blob : made, link);
}

}  // namespace

Cache::Cache(const std::string& repository) {
  std::string name = "models--" + repository;
  name.replace(name.find('/'), 1, "--");
  folder_ = cache_folder() / name;
  locks_ = cache_folder() / ".locks" / name;
}

std::optional<std::string> Cache::commit_of(const std::string& revision) const {
  std::string commit;
  std::ifstream(folder_ / "refs" / revision) >> commit;
  return is_commit(commit) ? std::optional(commit) : std::nullopt;
}

std::optional<Listing> Cache::listing(const std::string& commit) const {
  for (const char* listings : {kOwnListings, "trees"}) {
    const fs::path path = folder_ / listings / (commit + ".json");
    if (!fs::exists(path)) continue;
    try {
      return from_stored(read_file(path, kMaxListingBytes));
    } catch (const Error& error) {
      spdlog::warn("ignoring {}: {}", path.string(), error.what());
    }
  }
  return std::nullopt;
}

void Cache::save_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) != commit) try_write(folder_ / "refs" / revision, commit);
}

void Cache::save_listing(const std::string& commit, const Listing& listing) const {
  try_write(folder_ / kOwnListings / (commit + ".json"), to_stored(listing));
}

Listing Cache::present(const std::string& commit) const {
  Listing listing;
  std::error_code absent;
  for (const auto& entry : fs::recursive_directory_iterator(snapshot(commit), absent)) {
    if (!entry.is_regular_file(absent)) continue;
    listing[entry.path().lexically_relative(snapshot(commit))].size =
        static_cast<int64_t>(entry.file_size());
  }
  return listing;
}

bool Cache::has(const std::string& commit, const std::string& path, const ListedFile& file) const {
  return has_size(snapshot(commit) / path, file.size);
}

void Cache::add(const std::string& commit, const std::string& path, const ListedFile& file,
                const std::function<void(const fs::path&)>& complete) const {
  const fs::path blob = folder_ / "blobs" / file.hash(), partial = blob.string() + ".incomplete";
  try {
    const BlobLock lock(locks_ / (file.hash() + ".lock"), path);
    if (has(commit, path, file)) return;
    if (!has_size(blob, file.size)) {
      fs::create_directories(blob.parent_path());
      complete(partial);
      publish(partial, blob);
    }
    link_to(blob, snapshot(commit) / path);
  } catch (const fs::filesystem_error& error) {
    refuse("cannot write {}: {}; fix that, or set HF_HUB_CACHE to another folder",
           error.path1().string(), error.code().message());
  }
}

}  // namespace runtime::hub
