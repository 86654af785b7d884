#include "checkpoint/safetensors.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "device/dtype.h"

namespace runtime {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

using nlohmann::json;

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit

std::string_view bytes_of(const at::Tensor& dense) {
  return {static_cast<const char*>(dense.const_data_ptr()), dense.nbytes()};
}

std::vector<fs::path> shards_of(const fs::path& index) {
  std::set<fs::path> shards;
  try {
    const json contents = json::parse(read_file(index, kMaxHeaderBytes));
    for (const json& shard : contents.at("weight_map")) {
      const fs::path name = shard.get<std::string>();
      if (name != name.filename()) {
        refuse("{}: the shard \"{}\" is not in its folder", index.string(), name.string());
      }
      shards.insert(index.parent_path() / name);
    }
  } catch (const json::exception& error) {
    refuse("{}: not an index of safetensors shards: {}", index.string(), error.what());
  }
  return {shards.begin(), shards.end()};
}

std::vector<fs::path> files_of(const fs::path& path) {
  if (path.string().ends_with(".index.json")) return shards_of(path);
  if (!fs::is_directory(path)) return {path};
  // transformers, too, prefers the single file to shards left beside it.
  if (fs::exists(path / "model.safetensors")) return {path / "model.safetensors"};
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(path)) names.push_back(entry.path().filename());
  std::ranges::sort(names);
  for (const char* ending : {".safetensors.index.json", ".safetensors"}) {
    const auto has_ending = [&](const std::string& name) { return name.ends_with(ending); };
    if (std::ranges::count_if(names, has_ending) == 1) {
      return files_of(path / *std::ranges::find_if(names, has_ending));
    }
  }
  refuse(
      "{}: expected one .safetensors file, or shards with one .safetensors.index.json; it holds: "
      "{}",
      path.string(), fmt::join(names, ", "));
}

std::string read_header(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) refuse("{}: cannot read it: {}", path.string(), std::strerror(errno));
  const auto read = [&](char* bytes, uint64_t count) {
    if (file.read(bytes, static_cast<std::streamsize>(count)).bad())
      refuse("{}: cannot read it: {}", path.string(), std::strerror(errno));
  };
  uint64_t length = 0;
  read(reinterpret_cast<char*>(&length), sizeof(length));
  if (!file || length > kMaxHeaderBytes || length + sizeof(length) > fs::file_size(path)) {
    refuse_damaged(
        "{}: not a whole safetensors file ({} bytes); it may be empty, cut short, a Git LFS "
        "pointer or in another format",
        path.string(), fs::file_size(path));
  }
  std::string header(length, '\0');
  read(header.data(), length);
  return header;
}

bool size_fits(const Archive::Entry& entry) {
  const std::optional<c10::ScalarType> type = from_safetensors(entry.dtype);
  double bytes = type ? static_cast<double>(c10::elementSize(*type)) : 1;  // cannot overflow
  for (const int64_t size : entry.shape) {
    if (size < 0) return false;
    bytes *= static_cast<double>(size);
  }
  return !type || bytes == static_cast<double>(entry.end - entry.begin);
}

}  // namespace

Archive::Archive(const fs::path& path) {
  for (const fs::path& file : files_of(path)) add_file(file);
  std::ranges::sort(entries_, {}, &Entry::name);
  if (const auto twin = std::ranges::adjacent_find(entries_, {}, &Entry::name);
      twin != entries_.end()) {
    refuse("{}: the tensor {} is in two shards", path.string(), twin->name);
  }
  was_read_.resize(entries_.size());
}

void Archive::add_file(const fs::path& path) {
  const std::string header = read_header(path);
  header_hash_ = checksum(header);
  const int64_t start = std::ssize(header) + 8;
  const int64_t data_bytes = static_cast<int64_t>(fs::file_size(path)) - start;
  try {
    const json contents = json::parse(header);
    for (const auto& [name, item] : contents.get_ref<const json::object_t&>()) {
      if (name == "__metadata__") {
        if (!item.is_null()) metadata_.merge(item.get<Metadata>());
        continue;
      }
      const auto [begin, end] = item.at("data_offsets").get<std::array<int64_t, 2>>();
      if (begin < 0 || begin > end || end > data_bytes) {
        refuse_damaged("{}: cut short or damaged: the tensor {} takes bytes {} to {} of {}",
                       path.string(), name, begin, end, data_bytes);
      }
      entries_.push_back({name, item.at("dtype"), item.at("shape").get<Shape>(), files_.size(),
                          start + begin, start + end});
      if (!size_fits(entries_.back())) {
        refuse_damaged("{}: damaged: the tensor {} has {} bytes, which is not its shape {}",
                       path.string(), name, end - begin, entries_.back().shape);
      }
    }
  } catch (const json::exception& error) {
    refuse_damaged("{}: its safetensors header is damaged: {}", path.string(), error.what());
  }
  files_.push_back(path);
}

at::Tensor Archive::read(const std::string& name) {
  const auto entry = std::ranges::lower_bound(entries_, name, {}, &Entry::name);
  if (entry == entries_.end() || entry->name != name) return {};
  was_read_[entry - entries_.begin()] = true;
  const fs::path& path = files_[entry->file];
  const std::optional<c10::ScalarType> type = from_safetensors(entry->dtype);
  if (!type) {
    refuse("{}: the tensor {} is {}; convert it to F32, BF16, F16 or an integer type",
           path.string(), name, entry->dtype);
  }
  if (entry->begin == entry->end) return at::empty(entry->shape, *type);

  const int64_t skipped = entry->begin % sysconf(_SC_PAGESIZE);
  const size_t length = entry->end - entry->begin + skipped;
  const int descriptor = open(path.c_str(), O_RDONLY);
  if (descriptor < 0) fail("{}: cannot read {}: {}", path.string(), name, std::strerror(errno));
  void* pages = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE, descriptor,
                     entry->begin - skipped);
  const int problem = errno;
  close(descriptor);
  if (pages == MAP_FAILED)
    fail("{}: cannot read {}: {}", path.string(), name, std::strerror(problem));
  at::Tensor bytes = at::from_blob(
      static_cast<char*>(pages) + skipped, {entry->end - entry->begin},
      [pages, length](void* /*data*/) { munmap(pages, length); }, at::kByte);
  if (skipped % c10::elementSize(*type) != 0) bytes = bytes.clone();  // to align it
  return bytes.view(*type).view(entry->shape);
}

std::vector<std::string> Archive::unread() const {
  std::vector<std::string> names;
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (!was_read_[i]) names.push_back(entries_[i].name);
  }
  return names;
}

SafetensorsWriter::SafetensorsWriter(const fs::path& path, std::vector<Entry> entries,
                                     std::optional<Metadata> metadata)
    : file_(path),
      entries_(std::move(entries)),
      with_checksums_(!metadata),
      metadata_(std::move(metadata).value_or(Metadata())) {
  // All checksums have one length, so the real header fits over this one.
  for (const Entry& entry : entries_) {
    if (with_checksums_) metadata_[entry.name] = checksum(std::string_view());
  }
  write_header();
}

void SafetensorsWriter::write_header() {
  json contents{{"__metadata__", metadata_}};
  size_t end = 0;
  for (const Entry& entry : entries_) {
    const size_t begin = end;
    end += element_count(entry.shape) * c10::elementSize(entry.type);
    contents[entry.name] = {{"dtype", to_safetensors(entry.type)},
                            {"shape", entry.shape},
                            {"data_offsets", {begin, end}}};
  }
  std::string header = contents.dump();
  header.resize((header.size() + 7) / 8 * 8, ' ');
  header_hash_ = checksum(header);
  const uint64_t length = header.size();
  file_.write({reinterpret_cast<const char*>(&length), sizeof(length)});
  file_.write(header);
}

void SafetensorsWriter::write(const at::Tensor& tensor) {
  const at::Tensor dense = tensor.cpu().contiguous();
  const Entry& entry = entries_.at(written_++);
  if (with_checksums_) metadata_[entry.name] = checksum(dense);
  file_.write(bytes_of(dense));
}

void SafetensorsWriter::finish() {
  if (with_checksums_) {
    file_.seek(0);
    write_header();
  }
  file_.sync();
}

std::string checksum(const at::Tensor& tensor) {
  return checksum(bytes_of(tensor.cpu().contiguous()));
}

}  // namespace runtime
