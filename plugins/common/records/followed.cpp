#include "records/followed.h"

#include <runtime/host.hpp>

#include <algorithm>
#include <deque>
#include <future>
#include <utility>
#include <vector>

#include "files/hash.h"

namespace records {
namespace {

// The threads mostly wait for storage, so their number does not depend on the cores.
constexpr size_t kThreads = 8;
constexpr int64_t kPieceBytes = 64 * kPayloadBytes;

using Item = std::pair<Seen, std::string>;

// With the change time, since tools that copy files keep the modification time.
uint64_t stamp_in(const struct stat& status) {
  files::Hash hash = files::Hash().add(status.st_size);
  for (const timespec& time : {status.st_mtim, status.st_ctim})
    hash.add(time.tv_sec).add(time.tv_nsec);
  return hash.value();
}

Seen stat_of(const files::Path& path) {
  const auto status = files::status_of(path);
  return status && S_ISREG(status->st_mode) ? Seen{status->st_size, stamp_in(*status)} : Seen();
}

// 0 if the file may not be read.
uint64_t hash_of_ends(const files::Path& path) try {
  const files::Input file(path);
  return files::Hash().add_ends_of(file, 0, file.size()).value();
} catch (const rt::Error& error) {
  if (error.code() != RT_BAD_INPUT) throw;
  return 0;
}

bool is_unchanged(const Item& item) {
  const auto& [seen, path] = item;
  const Seen now = stat_of(path);
  return now.size == seen.size &&
         (seen.stamp == 0 || now.stamp == seen.stamp || hash_of_ends(path) == seen.ends);
}

// Removes the whole items from the front of `bytes`.
std::vector<Item> take_items(std::string& bytes) {
  std::vector<Item> items;
  size_t at = 0;
  for (size_t end = 0; (end = bytes.find('\0', at + sizeof(Seen))) != std::string::npos;
       at = end + 1) {
    auto& [seen, path] = items.emplace_back();
    bytes.copy(reinterpret_cast<char*>(&seen), sizeof(seen), at);
    path = bytes.c_str() + at + sizeof(seen);
  }
  bytes.erase(0, at);
  return items;
}

}  // namespace

uint64_t stamp_of(const files::Path& path) {
  return stat_of(path).stamp;
}

Seen Seen::size_of(const files::Path& path) {
  return {stat_of(path).size};
}

Seen Seen::ends_of(const files::Path& path) {
  Seen seen = stat_of(path);
  if (seen.is_file()) seen.ends = hash_of_ends(path);
  return seen;
}

std::string followed_item(const files::Path& path, const Seen& seen) {
  // A name ends at a NUL byte for the system, and in the index.
  const std::string name = std::filesystem::absolute(path.empty() ? "." : path);
  return std::string(reinterpret_cast<const char*>(&seen), sizeof(seen)) +
         name.substr(0, name.find('\0')) + '\0';
}

bool are_unchanged(const BlockReader& index, int64_t offset, int64_t count) {
  std::deque<std::future<bool>> running;
  std::string bytes;
  for (int64_t done = 0; done < count; done += kPieceBytes) {
    const auto piece = index.read(offset + done, std::min(kPieceBytes, count - done));
    if (!piece) return false;
    running.push_back(std::async(std::launch::async, [items = take_items(bytes += *piece)] {
      return std::ranges::all_of(items, is_unchanged);
    }));
    if (running.size() < kThreads) continue;
    if (!running.front().get()) return false;
    running.pop_front();
  }
  return std::ranges::all_of(running, [](std::future<bool>& result) { return result.get(); });
}

}  // namespace records
