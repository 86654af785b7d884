#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace runtime {

namespace fs = std::filesystem;

// Reports that reading failed with the errno value `code`. It throws a TransientError if a retry
// may succeed, and otherwise refuses the file as bad input.
[[noreturn]] void throw_unreadable(const fs::path& path, int code);

// Refuses a file that cannot be read, or is larger than `limit` bytes.
std::string read_file(const fs::path& path, size_t limit);

// Every failure to write is an error that names the file.
class OutputFile {
 public:
  explicit OutputFile(fs::path path, bool append = false);

  void write(std::string_view bytes);
  // Makes later writes overwrite the file from `offset` on.
  void seek(int64_t offset);
  void flush();
  // Returns once the contents are on the disk.
  void sync();

 private:
  void check(bool succeeded) const;

  fs::path path_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_;
};

// Renames the file, and returns once the new name is on the disk.
void publish(const fs::path& finished, const fs::path& path);

// Writes atomically, so readers see either the old file or the complete new one.
void write_file(const fs::path& path, std::string_view contents);

}  // namespace runtime
