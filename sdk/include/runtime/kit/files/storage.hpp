// Reading from storage that may falter, as network file systems do. A storage error is retried. If
// it lasts it is a failure (rt::fail), so it never counts as bad input or as a damaged sample.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rt::files {

using Path = std::filesystem::path;

// Repeats `attempt`, which returns 0 or an errno, with a back-off while that is a storage error
// such as EIO, ESTALE or ETIMEDOUT. Returns 0, or an errno of another kind such as ENOENT.
int retry(const Path& path, const std::function<int()>& attempt);
// The storage error that a message from the host quotes, or 0.
int storage_error_in(std::string_view message);

// These follow links. What cannot be reached, for lack of permission or in a loop, is not there.
std::optional<struct stat> status_of(const Path& path);
bool is_file(const Path& path);
bool is_folder(const Path& path);
// In no order, and without those that start with a dot unless asked. None if it is no folder.
// It leaves out lost+found, which lies at the top of a volume and which only root may read.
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
  // Both give fewer than `count` bytes only at the file's end.
  int64_t read_into(void* out, int64_t offset, int64_t count) const;
  std::string read(int64_t offset, int64_t count) const;

 private:
  int reopen() const;

  Path path_;
  int descriptor_ = -1;
  struct stat status_{};
};

}  // namespace rt::files
