// Reads local files, and objects at s3:// and hf:// URLs. Storage may be unreliable. A storage
// error is retried. If it persists it is a failure (rt::fail), so it never counts as bad input or
// as a damaged sample.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <runtime/host.hpp>

namespace rt::files {

using Path = std::filesystem::path;

bool is_url(const Path& path);
// These two leave a URL as it is, which std::filesystem would not.
Path absolute(const Path& path);
Path resolve(const Path& folder, const Path& name);

// A server has refused a request. That is a failure too, since it says nothing about the data.
struct RefusedRequest : rt::Error {
  explicit RefusedRequest(const std::string& message) : Error(RT_FAILED, message) {}
};

// Repeats `attempt`, which returns 0 or an errno, with a back-off while that is a storage error
// such as EIO, ESTALE or ETIMEDOUT. Returns 0, or an errno of another kind such as ENOENT.
int retry(const Path& path, const std::function<int()>& attempt);
// Returns whether `retry` would repeat an attempt that gave this errno.
bool is_storage_error(int error_number);

// These follow symlinks. A path that is forbidden or in a symlink loop counts as missing. Of a
// URL, the status has the type and the size. Its inode stands for the URL, and its time for the
// object's version.
std::optional<struct stat> status_of(const Path& path);
bool is_file(const Path& path);
bool is_folder(const Path& path);
// Lists a folder in no particular order, or returns nothing if it is not a folder. It skips
// lost+found, which only root may read, and skips dotfiles unless `with_hidden` is set.
std::vector<std::string> names_in(const Path& folder, bool with_hidden = false);

// An open regular file, which several threads may read at once.
class InputFile {
 public:
  // Refuses a file that is missing, forbidden or not regular.
  explicit InputFile(Path path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  const Path& path() const { return path_; }
  int64_t size() const { return status_.st_size; }
  // Both return fewer than `count` bytes only at the end of the file.
  int64_t read_into(void* out, int64_t offset, int64_t count) const;
  std::string read(int64_t offset, int64_t count) const;

 private:
  int reopen() const;

  Path path_;
  int descriptor_ = -1;  // -1 for a URL
  struct stat status_{};
};

}  // namespace rt::files
