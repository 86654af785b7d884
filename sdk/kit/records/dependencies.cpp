#include <algorithm>
#include <deque>
#include <future>
#include <utility>
#include <vector>

#include <runtime/host.hpp>
#include <runtime/kit/files/hash.hpp>
#include <runtime/kit/records/dependencies.hpp>

namespace rt::records {
namespace {

// The threads mostly wait for storage, so their number does not depend on the cores.
constexpr size_t kThreads = 8;
constexpr int64_t kPieceBytes = 64 * kPayloadBytes;

using Item = std::pair<FileState, std::string>;

// This includes ctime, since tools that copy files preserve mtime.
uint64_t stamp_in(const struct stat& status) {
  files::Hash hash = files::Hash().add(status.st_size);
  for (const timespec& time : {status.st_mtim, status.st_ctim})
    hash.add(time.tv_sec).add(time.tv_nsec);
  return hash.value();
}

FileState stat_of(const files::Path& path) {
  const auto status = files::status_of(path);
  return status && S_ISREG(status->st_mode) ? FileState{status->st_size, stamp_in(*status)}
                                            : FileState();
}

// Returns 0 if the file cannot be opened.
uint64_t hash_of_ends(const files::Path& path) try {
  const files::InputFile file(path);
  return files::Hash().add_ends_of(file, 0, file.size()).value();
} catch (const rt::Error& error) {
  if (error.code() != RT_BAD_INPUT) throw;
  return 0;
}

bool is_unchanged(const Item& item) {
  const auto& [state, path] = item;
  const FileState now = stat_of(path);
  return now.size == state.size &&
         (state.stamp == 0 || now.stamp == state.stamp || hash_of_ends(path) == state.ends);
}

// Removes the complete items from the front of `bytes`, and returns them.
std::vector<Item> take_items(std::string& bytes) {
  std::vector<Item> items;
  size_t at = 0;
  for (size_t end = 0; (end = bytes.find('\0', at + sizeof(FileState))) != std::string::npos;
       at = end + 1) {
    auto& [state, path] = items.emplace_back();
    bytes.copy(reinterpret_cast<char*>(&state), sizeof(state), at);
    path = bytes.c_str() + at + sizeof(state);
  }
  bytes.erase(0, at);
  return items;
}

}  // namespace

uint64_t stamp_of(const files::Path& path) {
  return stat_of(path).stamp;
}

FileState FileState::size_of(const files::Path& path) {
  return {stat_of(path).size};
}

FileState FileState::ends_of(const files::Path& path) {
  FileState state = stat_of(path);
  if (state.is_file()) state.ends = hash_of_ends(path);
  return state;
}

std::string dependency_item(const files::Path& path, const FileState& state) {
  // The operating system ends a name at a NUL byte, so the index does too.
  const std::string name = files::absolute(path.empty() ? "." : path);
  return std::string(reinterpret_cast<const char*>(&state), sizeof(state)) +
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

}  // namespace rt::records
