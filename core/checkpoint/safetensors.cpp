#include "checkpoint/safetensors.h"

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

bool size_fits(const StoredTensor& entry) {
  const std::optional<c10::ScalarType> type = from_safetensors(entry.dtype);
  double bytes = type ? static_cast<double>(c10::elementSize(*type)) : 1;  // cannot overflow
  for (const int64_t size : entry.shape) {
    if (size < 0) return false;
    bytes *= static_cast<double>(size);
  }
  return !type || bytes == static_cast<double>(entry.end - entry.begin);
}

}  // namespace

FileIndex index_safetensors(const fs::path& path) {
  const std::string header = read_header(path);
  FileIndex index{.header_hash = checksum(header)};
  const int64_t start = std::ssize(header) + 8;
  const int64_t data_bytes = static_cast<int64_t>(fs::file_size(path)) - start;
  try {
    const json contents = json::parse(header);
    for (const auto& [name, item] : contents.get_ref<const json::object_t&>()) {
      if (name == "__metadata__") {
        if (!item.is_null()) index.metadata = item.get<Metadata>();
        continue;
      }
      const auto [begin, end] = item.at("data_offsets").get<std::array<int64_t, 2>>();
      if (begin < 0 || begin > end || end > data_bytes) {
        refuse_damaged("{}: cut short or damaged: the tensor {} takes bytes {} to {} of {}",
                       path.string(), name, begin, end, data_bytes);
      }
      index.tensors.push_back(
          {name, item.at("dtype"), item.at("shape").get<Shape>(), start + begin, start + end});
      if (!size_fits(index.tensors.back())) {
        refuse_damaged("{}: damaged: the tensor {} has {} bytes, which is not its shape {}",
                       path.string(), name, end - begin, index.tensors.back().shape);
      }
    }
  } catch (const json::exception& error) {
    refuse_damaged("{}: its safetensors header is damaged: {}", path.string(), error.what());
  }
  return index;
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
