#include "records/store.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>

namespace records {
namespace {

namespace fs = std::filesystem;

constexpr int kFormat = 1;

void check_cache(bool succeeded, const files::Path& path) {
  if (succeeded) return;
  rt::fail(path.string(), ": cannot write the index: ", std::strerror(errno),
           "; set data.cache_dir to a writable folder with room for it");
}

// A file that is deleted unless it is renamed first.
class Draft {
 public:
  explicit Draft(files::Path path)
      : path_(std::move(path)), file_(std::fopen(path_.c_str(), "w+b"), std::fclose) {
    check_cache(file_ != nullptr, path_);
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() { unlink(path_.c_str()); }

  void write(const void* data, size_t bytes) {
    check_cache(std::fwrite(data, 1, bytes, file_.get()) == bytes, path_);
  }
  void rewind() { check_cache(std::fseek(file_.get(), 0, SEEK_SET) == 0, path_); }
  void append_to(Draft& other) {
    rewind();
    std::array<char, 1 << 16> buffer{};
    while (std::feof(file_.get()) == 0) {
      const size_t bytes = std::fread(buffer.data(), 1, buffer.size(), file_.get());
      check_cache(std::ferror(file_.get()) == 0, path_);
      other.write(buffer.data(), bytes);
    }
  }
  void publish(const files::Path& path) {
    check_cache(std::fflush(file_.get()) == 0 && fsync(fileno(file_.get())) == 0 &&
                    std::rename(path_.c_str(), path.c_str()) == 0,
                path);
  }

 private:
  files::Path path_;
  File file_;
};

uint64_t signature_of(const std::vector<files::Path>& sources) {
  std::string description = std::to_string(kFormat);
  for (const files::Path& source : sources) {
    struct stat status{};
    if (stat(source.c_str(), &status) != 0) {
      rt::refuse(source.string(), ": cannot read it: ", std::strerror(errno));
    }
    // The change time, too, since tools that copy files keep the modification time.
    description +=
        rt::text(" ", status.st_size, " ", status.st_mtim.tv_sec, " ", status.st_mtim.tv_nsec, " ",
                 status.st_ctim.tv_sec, " ", status.st_ctim.tv_nsec);
  }
  return std::hash<std::string>()(description);
}

files::Path cache_folder_of(const rt::Options& options) {
  if (const auto chosen = options.find<std::string>("cache_dir")) return *chosen;
  for (const auto& [variable, below] :
       {std::pair("XDG_CACHE_HOME", "runtime"), {"HOME", ".cache/runtime"}}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && *folder != '\0') return files::Path(folder) / below;
  }
  options.refuse("cache_dir", "it must be set, since neither XDG_CACHE_HOME nor HOME is");
}

}  // namespace

rt::Option cache_option() {
  return rt::Option::path("cache_dir", "Where the index is kept. Default: ~/.cache/runtime");
}

Store::Store(const rt::Options& options, const std::string& kind, const std::string& settings,
             const std::vector<files::Path>& sources,
             const std::function<void(const Add&)>& produce) {
  const uint64_t signature = signature_of(sources);
  const files::Path cache_folder = cache_folder_of(options);
  std::string identity = settings;
  for (const files::Path& source : sources) identity += '\0' + fs::canonical(source).string();
  path_ =
      cache_folder / rt::text(kind, "-", std::hex, std::hash<std::string>()(identity), ".index");
  if (open(signature)) return;

  // One process builds it, while the other ranks wait here.
  std::error_code reported_below;
  fs::create_directories(cache_folder, reported_below);
  const File lock(std::fopen((path_.string() + ".lock").c_str(), "a"), std::fclose);
  check_cache(lock && flock(fileno(lock.get()), LOCK_EX) == 0, path_);
  if (open(signature)) return;
  rt::log("indexing ", sources.front().string(),
          sources.size() > 1 ? rt::text(" and ", sources.size() - 1, " more") : "");
  build(produce, signature);
  if (!open(signature)) rt::fail(path_.string(), ": cannot read the index that was just written");
}

bool Store::open(uint64_t signature) {
  file_.reset(std::fopen(path_.c_str(), "rb"));
  return file_ && std::fread(&header_, sizeof(header_), 1, file_.get()) == 1 &&
         header_.signature == signature &&
         fs::file_size(path_) == header_.offsets_at + (header_.count + 1) * sizeof(int64_t);
}

void Store::build(const std::function<void(const Add&)>& produce, uint64_t signature) const {
  Draft index(path_.string() + ".partial"), offsets(path_.string() + ".offsets");
  Header header{signature, 0, sizeof(Header)};
  index.write(&header, sizeof(header));
  offsets.write(&header.offsets_at, sizeof(int64_t));
  produce([&](const std::string& record) {
    index.write(record.data(), record.size());
    ++header.count;
    header.offsets_at += std::ssize(record);
    offsets.write(&header.offsets_at, sizeof(int64_t));
  });
  offsets.append_to(index);
  index.rewind();
  index.write(&header, sizeof(header));
  index.publish(path_);
}

void Store::read(void* out, size_t bytes, int64_t offset) const {
  if (pread(fileno(file_.get()), out, bytes, offset) != static_cast<ssize_t>(bytes)) fail_damaged();
}

void Store::fail_damaged() const {
  rt::fail(path_.string(), ": cannot read the index; delete it, and it will be built again");
}

int64_t Store::start(int64_t index) const {
  int64_t offset = 0;
  read(&offset, sizeof(offset), header_.offsets_at + index * static_cast<int64_t>(sizeof(offset)));
  if (offset < 0 || offset > header_.offsets_at) fail_damaged();
  return offset;
}

int64_t Store::length(int64_t index) const {
  const int64_t bytes = start(index + 1) - start(index);
  if (bytes < 0) fail_damaged();
  return bytes;
}

std::string Store::part(int64_t index, int64_t first, int64_t count) const {
  std::string bytes(count, '\0');
  read(bytes.data(), count, start(index) + first);
  return bytes;
}

}  // namespace records
