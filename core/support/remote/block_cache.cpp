#include "remote/block_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <mutex>
#include <thread>
#include <unordered_set>

#include "base/checksum.h"
#include "base/parallel.h"
#include "base/paths.h"
#include "remote/settings.h"

namespace runtime::remote {
namespace {

// A block's file holds its bytes and then their checksum.
constexpr int64_t kBlockBytes = 2 << 20, kChecksumBytes = 16, kBlocksAtOnce = 4;
constexpr int64_t kDiskPageBytes = 4096;
constexpr size_t kMaxVerified = 1 << 16;
// The holder of a block's lock may be a process that was suspended.
constexpr std::chrono::seconds kLockTimeout(30);

class Descriptor {
 public:
  Descriptor(const fs::path& path, int flags)
      : number_(open(path.c_str(), flags | O_CLOEXEC, S_IRUSR | S_IWUSR)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int number() const { return number_; }
  bool read(int64_t offset, std::span<char> out) const {
    return pread(number_, out.data(), out.size(), offset) == std::ssize(out);
  }
  // The locks only save work and space, so it returns even without one.
  void lock() const {
    const auto deadline = std::chrono::steady_clock::now() + kLockTimeout;
    while (flock(number_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
           std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }

 private:
  int number_;
};

int64_t on_disk(int64_t bytes) {
  return (bytes + kDiskPageBytes - 1) / kDiskPageBytes * kDiskPageBytes;
}

// Deletes the oldest blocks until the rest take at most `room` bytes, and returns what they take.
int64_t evict(const fs::path& folder, int64_t room) {
  std::multimap<fs::file_time_type, std::pair<fs::path, int64_t>> blocks;
  int64_t used = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    std::error_code gone;
    const auto size = static_cast<int64_t>(entry.file_size(gone));
    if (gone || entry.path().extension() == ".lock") continue;
    blocks.insert({entry.last_write_time(gone), {entry.path(), on_disk(size)}});
    used += on_disk(size);
  }
  for (auto oldest = blocks.begin(); used > room && oldest != blocks.end(); ++oldest) {
    unlink(oldest->second.first.c_str());
    used -= oldest->second.second;
  }
  return used;
}

void store_block(const fs::path& path, const std::string& contents) try {
  // This file counts the bytes in use, so that the folder is listed only when it seems full.
  const Descriptor usage(path.parent_path() / "usage.lock", O_RDWR | O_CREAT);
  usage.lock();
  const int64_t limit = settings().cache_bytes, size = on_disk(std::ssize(contents));
  int64_t used = 0;
  if (!usage.read(0, {reinterpret_cast<char*>(&used), sizeof(used)}) || used < 0 ||
      used > limit - size)
    used = evict(path.parent_path(), limit - limit / 8 - size);
  used += size;
  if (pwrite(usage.number(), &used, sizeof(used), 0) < 0) fail("{}", std::strerror(errno));
  const fs::path partial = fmt::format("{}-{}", temporary_path_in(path.parent_path()).string(),
                                       path.filename().string());
  OutputFile file(partial);
  file.write(contents);
  file.flush();
  fs::rename(partial, path);
} catch (const std::exception& error) {
  fail("cannot write to the cache {}: {}; set remote.cache_dir, or lower remote.cache_gib",
       path.parent_path().string(), error.what());
}

// A crash of the node may have damaged a block, so each process checks a block once.
bool is_intact(const Descriptor& file, const std::string& name, int64_t size) {
  static std::mutex mutex;
  static std::unordered_set<std::string> verified;
  std::unique_lock lock(mutex);
  if (verified.contains(name)) return true;
  lock.unlock();
  std::string contents(size + kChecksumBytes, '\0');
  if (!file.read(0, contents) || !contents.ends_with(checksum({contents.data(), size_t(size)})))
    return false;
  futimens(file.number(), nullptr);  // It counts as used now.
  lock.lock();
  if (verified.size() == kMaxVerified) verified.clear();
  verified.insert(name);
  return true;
}

class Blocks {
 public:
  Blocks(const std::string& url, const Object& object, const Fetch& fetch)
      : size_(object.size), fetch_(fetch) {
    const std::string identity = fmt::format("{} {} {}", url, object.size, object.version);
    stem_ = checksum(identity) + checksum(identity + ' ');
  }

  // Reads a range within one block.
  void read(int64_t block, int64_t offset, std::span<char> out) const {
    if (read_stored(block, offset, out)) return;
    // Blocks that are fetched early must not push out those that are in use.
    const bool reads_ahead = block > 0 &&
                             settings().cache_bytes >= 64 * kBlocksAtOnce * kBlockBytes &&
                             access(path_of(block - 1).c_str(), F_OK) == 0;
    const int64_t left = (size_ + kBlockBytes - 1) / kBlockBytes - block;
    in_parallel(reads_ahead ? std::min(kBlocksAtOnce, left) : 1, kBlocksAtOnce,
                [&](int64_t i) { i == 0 ? obtain(block, offset, out) : obtain(block + i, 0, {}); });
  }

 private:
  std::string name_of(int64_t block) const { return fmt::format("{}-{}", stem_, block); }
  fs::path path_of(int64_t block) const { return folder_ / name_of(block); }
  int64_t size_of(int64_t block) const {
    return std::min(kBlockBytes, size_ - block * kBlockBytes);
  }

  bool read_stored(int64_t block, int64_t offset, std::span<char> out) const {
    const Descriptor file(path_of(block), O_RDONLY);
    return file.number() >= 0 && is_intact(file, name_of(block), size_of(block)) &&
           file.read(offset, out);
  }

  void obtain(int64_t block, int64_t offset, std::span<char> out) const {
    // Blocks share 256 lock files.
    const Descriptor turn(folder_ / (checksum(name_of(block)).substr(0, 2) + ".lock"),
                          O_RDWR | O_CREAT);
    turn.lock();
    if (read_stored(block, offset, out)) return;
    std::string contents(size_of(block), '\0');
    fetch_(block * kBlockBytes, contents);
    contents.copy(out.data(), out.size(), offset);
    store_block(path_of(block), contents += checksum(contents));
  }

  fs::path folder_ = cache_folder("blocks");
  std::string stem_;
  int64_t size_;
  const Fetch& fetch_;
};

}  // namespace

void read_through_cache(const std::string& url, const Object& object, const Fetch& fetch,
                        int64_t offset, std::span<char> out) {
  const Blocks blocks(url, object, fetch);
  while (!out.empty()) {
    const int64_t count = std::min<int64_t>(std::ssize(out), kBlockBytes - offset % kBlockBytes);
    blocks.read(offset / kBlockBytes, offset % kBlockBytes, out.first(count));
    out = out.subspan(count);
    offset += count;
  }
}

}  // namespace runtime::remote
