#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <map>
#include <unordered_set>

#include <runtime/kit/files/hash.hpp>
#include <runtime/kit/records.hpp>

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
    for (const char* suffix : {"", ".partial", ".offsets", ".followed"}) {
      if (const File unused = try_lock(index + suffix)) unlink((index + suffix).c_str());
    }
  }
}

// Records may name files relative to a symlink to their source, so both of its paths are hashed.
files::Hash identity_of(const std::string& settings, const std::vector<files::Path>& sources) {
  files::Hash identity = files::Hash().add(kFormat).add(settings);
  std::map<files::Path, files::Path> state;
  for (const files::Path& source : sources) {
    files::Path real;
    const int problem = files::retry(source, [&] {
      std::error_code error;
      real = fs::canonical(source, error);
      return error.value();
    });
    if (problem != 0) rt::refuse(source.string(), " cannot be read: ", std::strerror(problem));
    if (const auto [first, is_new] = state.emplace(real, source); !is_new) {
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
  return rt::Option::path("cache_dir",
                          "The folder for the cached index. Default: ~/.cache/runtime");
}

struct Store::Draft {
  BlockWriter records, offsets, dependencies;
  int64_t count = 0;
  files::Hash contents{};
  std::unordered_set<uint64_t> dependency_hashes{};  // since records may share an image
};

void Store::Add::operator()(std::string_view record, std::string_view contents) const {
  draft_.records.write(record);
  draft_.offsets.write(bytes_of(draft_.records.size()));
  draft_.contents.add(contents);
  ++draft_.count;
}

void Store::Add::depend_on(const files::Path& path, const FileState& state) const {
  const std::string item = dependency_item(path, state);
  if (draft_.dependency_hashes.insert(files::Hash().add(item).value()).second)
    draft_.dependencies.write(item);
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
    const File lock(std::fopen((path_.string() + ".lock").c_str(), "a"), std::fclose);
    check_cache(lock && flock(fileno(lock.get()), LOCK_EX) == 0, path_);
    if (hold() != version) continue;
    rt::log("indexing ", sources.front().string(),
            sources.size() > 1 ? rt::text(" and ", sources.size() - 1, " more") : "");
    remove_unused(cache_folder, prefix);
    build(produce, signature);
    hold();
    if (open(signature)) return;
    rt::fail(path_.string(), ": cannot read the index that was just written");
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

void Store::build(const std::function<void(const Add&)>& produce, uint64_t signature) const {
  const files::Path offsets = path_.string() + ".offsets",
                    dependencies = path_.string() + ".followed";
  Draft draft{
      {path_.string() + ".partial", signature}, {offsets, signature}, {dependencies, signature}};
  draft.offsets.write(bytes_of(int64_t{0}));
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
  footer.offsets_at = append(draft.offsets, offsets);
  footer.dependencies_at = append(draft.dependencies, dependencies);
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

}  // namespace rt::records
