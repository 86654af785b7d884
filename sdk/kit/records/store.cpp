#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <thread>

#include "draft.h"

namespace rt::records {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kFormat = 3;
// An index up to this size is verified completely at each start. Every index is verified as it is
// read.
constexpr int64_t kMaxCheckedBytes = 32 << 20;

template <typename T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

template <typename T>
T from_bytes(std::string_view bytes) {
  T value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof(value));
  return value;
}

// Passes the whole file to `take`, piece by piece. Returns false at the first damaged one.
bool scan(const BlockReader& file, const std::function<void(std::string_view)>& take) {
  constexpr int64_t kPieceBytes = 64 * kPayloadBytes;
  for (int64_t offset = 0; offset < file.size(); offset += kPieceBytes) {
    const auto piece = file.read(offset, std::min(kPieceBytes, file.size() - offset));
    if (!piece) return false;
    take(*piece);
  }
  return true;
}

// Deletes older indexes of the same sources, unless they are in use. On NFS, deleting one would
// break a reader on another node, whose copy of the sources has other timestamps.
void remove_unused(const files::Path& folder, const std::string& prefix) {
  const auto try_lock = [](const std::string& path) {
    File file(std::fopen(path.c_str(), "r+"), std::fclose);
    if (file && flock(fileno(file.get()), LOCK_EX | LOCK_NB) != 0) file.reset();
    return file;
  };
  for (const std::string& name : files::names_in(folder)) {
    if (!name.starts_with(prefix) || !name.ends_with(".lock")) continue;
    const File building = try_lock(folder / name);
    if (!building) continue;
    const std::string index = (folder / name).replace_extension();
    if (const File unused = try_lock(index)) unlink(index.c_str());
    for (const char* suffix : kDraftSuffixes) unlink((index + suffix).c_str());
  }
}

// Records may name files relative to a symlink to their source, so both of its paths are hashed.
files::Hash identity_of(const std::string& settings, const std::vector<files::Path>& sources) {
  files::Hash identity = files::Hash().add(kFormat).add(settings);
  std::map<files::Path, files::Path> state;
  for (const files::Path& source : sources) {
    files::Path real = source;
    const int problem = files::retry(source, [&] {
      std::error_code error;
      if (!files::is_url(source)) real = fs::canonical(source, error);
      return error.value();
    });
    if (problem != 0) rt::refuse(source.string(), " cannot be read: ", std::strerror(problem));
    if (const auto [first, is_new] = state.emplace(real, source); !is_new)
      files::refuse_as_listed_twice(source, first->second);
    identity.add(real.native()).add(files::absolute(source).parent_path().native());
  }
  return identity;
}

files::Path cache_folder_of(const rt::Options& options) {
  if (const auto chosen = options.find<std::string>("cache_dir")) {
    if (files::is_url(*chosen)) options.refuse("cache_dir", "got a URL, expected a local folder");
    return *chosen;
  }
  for (const auto& [variable, below] :
       {std::pair("XDG_CACHE_HOME", "runtime"), {"HOME", ".cache/runtime"}}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && *folder != '\0') return files::Path(folder) / below;
  }
  options.refuse("cache_dir", "it must be set, since neither XDG_CACHE_HOME nor HOME is");
}

}  // namespace

rt::Option cache_option() {
  return rt::Option::path("cache_dir",
                          "The folder for the cached index. Default: ~/.cache/runtime");
}

Store::Store(const rt::Options& options, const std::string& kind, const std::string& settings,
             const std::vector<files::Path>& sources,
             const std::function<void(const Add&)>& produce)
    : sources_(sources) {
  files::Hash hash = identity_of(settings, sources);
  const files::Path cache_folder = cache_folder_of(options);
  const std::string prefix = rt::text(kind, "-", std::hex, hash.value(), "-");
  for (const files::Path& source : sources) hash.add(stamp_of(source));
  const uint64_t signature = hash.value();
  path_ = cache_folder / rt::text(prefix, std::hex, signature, ".index");

  for (;;) {
    const uint64_t version = hold();
    if (open(signature) &&
        are_unchanged(*file_, footer_.dependencies_at, footer_.dependencies_bytes))
      return;
    // One process builds the index. The other ranks wait here, and then verify it in parallel.
    std::error_code reported_below;
    fs::create_directories(cache_folder, reported_below);
    const int descriptor =
        ::open((path_.string() + ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    check_cache(descriptor >= 0, path_);
    const File lock(fdopen(descriptor, "r+"), std::fclose);
    wait_for_lock(descriptor);
    if (hold() != version) continue;
    remove_unused(cache_folder, prefix);
    build(produce, signature, descriptor);
    hold();
    if (open(signature)) return;
    rt::fail(path_.string(), ": cannot read the index that was just written");
  }
}

std::string Store::activity() const {
  return rt::text("indexing ", sources_.front().string(),
                  sources_.size() > 1 ? rt::text(" and ", sources_.size() - 1, " more") : "");
}

void Store::wait_for_lock(int lock) const {
  const std::string waiting = "waiting for another process, which is " + activity();
  std::array<int64_t, 2> progress{};
  for (int pause = 1; flock(lock, LOCK_EX | LOCK_NB) != 0; pause = std::min(2 * pause, 100)) {
    check_cache(errno == EWOULDBLOCK || errno == EINTR, path_);
    // NFS shows another node's writes only to a new open.
    std::ifstream file(path_.string() + ".lock", std::ios::binary);
    if (file.read(reinterpret_cast<char*>(progress.data()), sizeof(progress)))
      report_progress(waiting, progress[0], progress[1]);
    std::this_thread::sleep_for(std::chrono::milliseconds(pause));
  }
}

uint64_t Store::hold() {
  held_.reset(std::fopen(path_.c_str(), "r"));
  struct stat status{};
  if (!held_ || fstat(fileno(held_.get()), &status) != 0) return 0;
  flock(fileno(held_.get()), LOCK_SH);  // a cache that cannot be locked may still be read
  return files::Hash().add(status.st_ino).add(bytes_of(status.st_mtim)).value();
}

bool Store::open(uint64_t signature) {
  try {
    file_ = std::make_unique<BlockReader>(path_, signature);
  } catch (const rt::Error& error) {
    if (error.code() != RT_BAD_INPUT) throw;
    return false;
  }
  const int64_t offset = file_->size() - kPayloadBytes;
  const auto footer = file_->read(offset, sizeof(Footer));
  if (!footer) return false;
  footer_ = from_bytes<Footer>(*footer);
  return footer_.own_offset == offset &&
         (file_->size() > kMaxCheckedBytes || scan(*file_, [](std::string_view /*piece*/) {}));
}

void Store::build(const std::function<void(const Add&)>& produce, uint64_t signature,
                  int lock) const {
  Draft draft(path_, signature, sources_, activity(), lock);
  produce(Add(draft));

  BlockWriter& index = draft.records;
  const auto append = [&](BlockWriter& part, const files::Path& path) {
    const int64_t start = index.size();
    part.flush();
    if (!scan({path, signature}, [&](std::string_view piece) { index.write(piece); }))
      rt::fail(path.string(), " does not read back as written; check the disk of data.cache_dir");
    return start;
  };
  Footer footer{.count = draft.count,
                .dependencies_bytes = draft.dependencies.size(),
                .contents_hash = draft.contents.value()};
  footer.offsets_at = append(draft.offsets, draft.path + ".offsets");
  footer.dependencies_at = append(draft.dependencies, draft.path + ".followed");
  index.flush();
  footer.own_offset = index.size();
  index.write(bytes_of(footer));
  index.publish(path_);
  report_progress(draft.activity, draft.source_starts.back(), draft.source_starts.back());
}

std::string Store::read(int64_t offset, int64_t count) const {
  if (auto bytes = file_->read(offset, count)) return std::move(*bytes);
  const bool is_gone = unlink(path_.c_str()) == 0 || errno == ENOENT;
  rt::fail(path_.string(), ": this cached index is damaged",
           is_gone ? ", and has been deleted; " : "; delete it, and ",
           "run the command again to rebuild it");
}

std::pair<int64_t, int64_t> Store::extent(int64_t index) const {
  using Bounds = std::array<int64_t, 2>;
  const auto [start, end] = from_bytes<Bounds>(
      read(footer_.offsets_at + index * static_cast<int64_t>(sizeof(int64_t)), sizeof(Bounds)));
  return {start, end - start};
}

int64_t Store::length(int64_t index) const {
  return extent(index).second;
}

std::string Store::record(int64_t index) const {
  const auto [start, length] = extent(index);
  return read(start, length);
}

std::string Store::part(int64_t index, int64_t first, int64_t count) const {
  return read(extent(index).first + first, count);
}

}  // namespace rt::records
