#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <memory>
#include <thread>
#include <utility>

#include <runtime/host.hpp>
#include <runtime/kit/files/hash.hpp>
#include <runtime/kit/files/storage.hpp>

namespace rt::files {
namespace {

// The pauses double, and add up to 12.75 s.
constexpr std::chrono::milliseconds kFirstPause{50};
constexpr int kRetries = 8;

constexpr std::array kStorageErrors = {
    EIO,          ESTALE,       ETIMEDOUT, EAGAIN,   EINTR,       EBUSY,
    EREMOTEIO,    ENOLINK,      ECOMM,     EPROTO,   ENOTCONN,    ECONNRESET,
    ECONNABORTED, ECONNREFUSED, ESHUTDOWN, ENETDOWN, ENETUNREACH, ENETRESET,
    EHOSTDOWN,    EHOSTUNREACH, EMFILE,    ENFILE,   ENOMEM,      ENOBUFS};

// Returns 0 or an errno. O_NONBLOCK keeps a named pipe from blocking until it can be refused.
int open_file(const Path& path, int& descriptor, struct stat& status) {
  descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return errno;
  if (fstat(descriptor, &status) == 0) return 0;
  const int error_number = errno;
  close(descriptor);
  return error_number;
}

const rt_remote_extension& remote(const Path& url) {
  const auto* table = host_extension<rt_remote_extension>(RT_REMOTE_EXTENSION);
  if (table == nullptr) rt::refuse(url.string(), ": this host cannot read URLs; upgrade runtime");
  return *table;
}

void check_request(rt_error* error) try { rt::check(error); } catch (const rt::Error& failure) {
  if (failure.code() != RT_BAD_INPUT) throw;
  throw RefusedRequest(failure.what());
}

std::optional<struct stat> status_of_url(const Path& url) {
  auto info = sized<rt_object_info>();
  check_request(remote(url).describe(url.c_str(), &info));
  if (info.kind == RT_OBJECT_MISSING) return std::nullopt;
  struct stat status{};
  status.st_mode = info.kind == RT_OBJECT_FILE ? S_IFREG : S_IFDIR;
  status.st_size = info.size;
  status.st_ino = Hash().add(url.native()).value();
  status.st_mtime = static_cast<time_t>(info.version >> 1);
  return status;
}

std::vector<std::string> names_at_url(const Path& url) {
  std::vector<std::string> names;
  const auto add = [](void* context, const char* name) {
    return guard([&] { static_cast<std::vector<std::string>*>(context)->emplace_back(name); });
  };
  check_request(remote(url).list(url.c_str(), add, &names));
  return names;
}

}  // namespace

bool is_url(const Path& path) {
  return path.native().starts_with("s3://") || path.native().starts_with("hf://");
}

Path absolute(const Path& path) {
  return is_url(path) ? path : std::filesystem::absolute(path);
}

Path resolve(const Path& folder, const Path& name) {
  if (is_url(name)) return name;
  if (!is_url(folder) || name.is_absolute()) return folder / name;
  // No server follows the dots of a name such as ../images/1.png.
  const size_t root = folder.native().find("//") + 1;
  return folder.native().substr(0, root) +
         (Path(folder.native().substr(root)) / name).lexically_normal().native();
}

int retry(const Path& path, const std::function<int()>& attempt) {
  for (int retries = 0;; ++retries) {
    const int error_number = attempt();
    if (!is_storage_error(error_number)) return error_number;
    if (retries == kRetries) {
      rt::fail(path.string(), " cannot be read: ", std::strerror(error_number), ", in ",
               kRetries + 1, " attempts; check its storage, and run the command again");
    }
    if (retries == 0) rt::warn(path.string(), ": ", std::strerror(error_number), "; trying again");
    std::this_thread::sleep_for(kFirstPause * (1 << retries));
  }
}

bool is_storage_error(int error_number) {
  return std::ranges::count(kStorageErrors, error_number) > 0;
}

std::optional<struct stat> status_of(const Path& path) {
  if (is_url(path)) return status_of_url(path);
  struct stat status{};
  if (retry(path, [&] { return stat(path.c_str(), &status) == 0 ? 0 : errno; }) != 0)
    return std::nullopt;
  return status;
}

bool is_file(const Path& path) {
  const auto status = status_of(path);
  return status && S_ISREG(status->st_mode);
}

bool is_folder(const Path& path) {
  const auto status = status_of(path);
  return status && S_ISDIR(status->st_mode);
}

std::vector<std::string> names_in(const Path& folder, bool with_hidden) {
  std::vector<std::string> names;
  if (is_url(folder)) {
    names = names_at_url(folder);
    std::erase_if(names,
                  [&](const std::string& name) { return !with_hidden && name.starts_with('.'); });
    return names;
  }
  const int error_number = retry(folder, [&] {
    names.clear();
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(
        opendir(folder.empty() ? "." : folder.c_str()), closedir);
    while (listing) {
      errno = 0;
      const dirent* entry = readdir(listing.get());
      if (entry == nullptr) break;
      const std::string_view name = entry->d_name;
      if (name == "lost+found") continue;
      if (with_hidden ? name != "." && name != ".." : !name.starts_with('.'))
        names.emplace_back(name);
    }
    return errno;
  });
  if (error_number != 0 && is_folder(folder))
    rt::refuse(folder.string(), " cannot be listed: ", std::strerror(error_number));
  return names;
}

InputFile::InputFile(Path path) : path_(std::move(path)) {
  if (is_url(path_)) {
    const auto status = status_of(path_);
    if (!status || !S_ISREG(status->st_mode)) {
      rt::refuse(path_.string(), " cannot be read: ",
                 status ? "it is a folder, expected a file" : "there is no such object");
    }
    status_ = *status;
    return;
  }
  const int error_number = retry(path_, [&] { return open_file(path_, descriptor_, status_); });
  if (error_number != 0)
    rt::refuse(path_.string(), " cannot be read: ", std::strerror(error_number));
  if (S_ISREG(status_.st_mode)) return;
  close(descriptor_);
  rt::refuse(path_.string(), " cannot be read: it is ",
             S_ISDIR(status_.st_mode) ? "a folder" : "a pipe or a device", ", expected a file");
}

InputFile::~InputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

// A stale NFS handle never recovers, so dup3 replaces it atomically for all threads.
int InputFile::reopen() const {
  int fresh = -1;
  struct stat status{};
  if (const int error_number = open_file(path_, fresh, status)) return error_number;
  const bool is_same = status.st_size == size() && status.st_mtime == status_.st_mtime;
  const int error_number = is_same && dup3(fresh, descriptor_, O_CLOEXEC) < 0 ? errno : 0;
  close(fresh);
  if (!is_same) rt::fail(path_.string(), " changed while it was read; run the command again");
  return error_number;
}

int64_t InputFile::read_into(void* out, int64_t offset, int64_t count) const {
  count = std::min(count, size() - offset);
  if (count <= 0) return 0;
  if (descriptor_ < 0) {
    check_request(remote(path_).read(path_.c_str(), offset, count, out));
    return count;
  }
  int64_t done = 0;
  bool has_failed = false;
  const int error_number = retry(path_, [&] {
    if (const int still = std::exchange(has_failed, true) ? reopen() : 0) return still;
    while (done < count) {
      const ssize_t got =
          pread(descriptor_, static_cast<char*>(out) + done, count - done, offset + done);
      if (got <= 0) return got < 0 ? errno : 0;
      done += got;
    }
    return 0;
  });
  if (error_number != 0) rt::fail(path_.string(), " cannot be read: ", std::strerror(error_number));
  return done;
}

std::string InputFile::read(int64_t offset, int64_t count) const {
  std::string bytes(count, '\0');
  bytes.resize(read_into(bytes.data(), offset, count));
  return bytes;
}

}  // namespace rt::files
