#include "records/store.h"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <map>

#include "files/hash.h"

namespace records {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kFormat = 2;
// An index up to this size is checked whole at each start. Any index is checked as it is read.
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

// With the change time, since tools that copy files keep the modification time.
uint64_t stamp_of(const files::Path& path) {
  const auto status = files::status_of(path);
  if (!status) return 0;
  const std::array<int64_t, 5> facts{status->st_size, status->st_mtim.tv_sec,
                                     status->st_mtim.tv_nsec, status->st_ctim.tv_sec,
                                     status->st_ctim.tv_nsec};
  return files::Hash().add(bytes_of(facts)).value();
}

// Records may name files beside a link to their source, so both of its paths count.
files::Hash identity_of(const std::string& settings, const std::vector<files::Path>& sources) {
  files::Hash identity = files::Hash().add(kFormat).add(settings);
  std::map<files::Path, files::Path> seen;
  for (const files::Path& source : sources) {
    files::Path real;
    const int problem = files::retry(source, [&] {
      std::error_code error;
      real = fs::canonical(source, error);
      return error.value();
    });
    if (problem != 0) rt::refuse(source.string(), " cannot be read: ", std::strerror(problem));
    if (const auto [first, is_new] = seen.emplace(real, source); !is_new) {
      rt::refuse(
          source.string(), " is listed twice",
          first->second != source ? ", once as " + first->second.string() : "",
          ", so its samples would be repeated; list it once, or list a copy if that is meant");
    }
    identity.add(real.native()).add(fs::absolute(source).parent_path().native());
  }
  return identity;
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

struct Store::Draft {
  BlockWriter records, offsets;
  int64_t count = 0;
  files::Hash contents{};
  std::map<std::string, uint64_t> stamps{};  // of the files that it follows
};

void Store::Add::operator()(std::string_view record, std::string_view contents) const {
  draft_.records.write(record);
  draft_.offsets.write(bytes_of(draft_.records.size()));
  draft_.contents.add(contents);
  ++draft_.count;
}

void Store::Add::follow(const files::Path& path) const {
  // A name ends at a NUL byte for the system, and in the index.
  const std::string name = fs::absolute(path.empty() ? "." : path);
  draft_.stamps.emplace(name.substr(0, name.find('\0')), stamp_of(path));
}

Store::Store(const rt::Options& options, const std::string& kind, const std::string& settings,
             const std::vector<files::Path>& sources,
             const std::function<void(const Add&)>& produce)
    : sources_(sources) {
  files::Hash hash = identity_of(settings, sources);
  const files::Path cache_folder = cache_folder_of(options);
  path_ = cache_folder / rt::text(kind, "-", std::hex, hash.value(), ".index");
  for (const files::Path& source : sources) hash.add(stamp_of(source));
  const uint64_t signature = hash.value();
  if (open(signature) && is_current()) return;

  // One process builds it, while the other ranks wait here.
  std::error_code reported_below;
  fs::create_directories(cache_folder, reported_below);
  const File lock(std::fopen((path_.string() + ".lock").c_str(), "a"), std::fclose);
  check_cache(lock && flock(fileno(lock.get()), LOCK_EX) == 0, path_);
  if (open(signature) && is_current()) return;
  rt::log("indexing ", sources.front().string(),
          sources.size() > 1 ? rt::text(" and ", sources.size() - 1, " more") : "");
  build(produce, signature);
  if (!open(signature)) rt::fail(path_.string(), ": cannot read the index that was just written");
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

bool Store::is_current() const {
  const auto followed = file_->read(footer_.followed_at, footer_.followed_bytes);
  if (!followed) return false;
  for (size_t at = 0; at < followed->size();) {
    const std::string_view path = followed->c_str() + at + sizeof(uint64_t);
    if (stamp_of(path) != from_bytes<uint64_t>(std::string_view(*followed).substr(at)))
      return false;
    at += sizeof(uint64_t) + path.size() + 1;
  }
  return true;
}

void Store::build(const std::function<void(const Add&)>& produce, uint64_t signature) const {
  const files::Path offsets = path_.string() + ".offsets";
  Draft draft{{path_.string() + ".partial", signature}, {offsets, signature}};
  draft.offsets.write(bytes_of(int64_t{0}));
  produce(Add(draft));
  draft.offsets.flush();

  BlockWriter& index = draft.records;
  Footer footer{
      .count = draft.count, .offsets_at = index.size(), .contents_hash = draft.contents.value()};
  if (!scan({offsets, signature}, [&](std::string_view piece) { index.write(piece); }))
    rt::fail(offsets.string(), " does not read back as written; check the disk of data.cache_dir");
  footer.followed_at = index.size();
  for (const auto& [path, stamp] : draft.stamps) {
    index.write(bytes_of(stamp));
    index.write(path + '\0');
  }
  footer.followed_bytes = index.size() - footer.followed_at;
  index.flush();
  footer.own_offset = index.size();
  index.write(bytes_of(footer));
  index.publish(path_);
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

}  // namespace records
