#include "base/file.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "base/storage_error.h"

namespace runtime {
namespace {

[[noreturn]] void throw_for(int code, int exit_status, const fs::path& path, const char* action) {
  const std::string message =
      fmt::format("{}: cannot {} it: {}", path.string(), action, std::strerror(code));
  if (is_transient(code)) throw TransientError(message, code);
  throw Error(exit_status, message, code);
}

std::string read_once(const fs::path& path, size_t limit) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file) throw_unreadable(path, errno);
  std::string contents;
  std::array<char, 1 << 16> buffer{};
  while (std::feof(file.get()) == 0) {
    contents.append(buffer.data(), std::fread(buffer.data(), 1, buffer.size(), file.get()));
    if (std::ferror(file.get()) != 0) throw_unreadable(path, errno);
    if (contents.size() > limit) {
      refuse("{}: larger than the limit of {} bytes; is it the right file?", path.string(), limit);
    }
  }
  return contents;
}

}  // namespace

void throw_unreadable(const fs::path& path, int code) {
  throw_for(code, RT_BAD_INPUT, path, "read");
}

std::string read_file(const fs::path& path, size_t limit) {
  std::string contents;
  with_retries([&] { contents = read_once(path, limit); });
  return contents;
}

OutputFile::OutputFile(fs::path path, bool append)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), append ? "ab" : "wb"), std::fclose) {
  check(file_ != nullptr);
}

void OutputFile::write(std::string_view bytes) {
  check(bytes.empty() || std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size());
}

void OutputFile::seek(int64_t offset) {
  check(fseeko(file_.get(), offset, SEEK_SET) == 0);
}

void OutputFile::flush() {
  check(std::fflush(file_.get()) == 0);
}

void OutputFile::sync() {
  flush();
  check(fsync(fileno(file_.get())) == 0);
}

void OutputFile::check(bool succeeded) const {
  if (!succeeded) throw_for(errno, RT_FAILED, path_, "write");
}

void publish(const fs::path& finished, const fs::path& path) {
  fs::rename(finished, path);
  const fs::path folder = fs::absolute(path).parent_path();
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY);
  const int problem = descriptor >= 0 && fsync(descriptor) == 0 ? 0 : errno;
  if (descriptor >= 0) close(descriptor);
  // EINVAL: the file system has no way to sync a folder.
  if (problem != 0 && problem != EINVAL) throw_for(problem, RT_FAILED, folder, "write");
}

void write_file(const fs::path& path, std::string_view contents) {
  const fs::path partial = path.string() + ".partial";
  OutputFile file(partial);
  file.write(contents);
  file.sync();
  publish(partial, path);
}

}  // namespace runtime
