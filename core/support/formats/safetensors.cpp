#include "formats/safetensors.h"

#include <bit>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"
#include "device/dtype.h"
#include "formats/bounds.h"
#include "remote/objects.h"

namespace runtime {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

using nlohmann::json;

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit

std::string_view bytes_of(const at::Tensor& dense) {
  return {static_cast<const char*>(dense.const_data_ptr()), dense.nbytes()};
}

int64_t size_of_file(const fs::path& path) {
  return is_url(path) ? remote::object_at(path).size : static_cast<int64_t>(fs::file_size(path));
}

std::string read_header(const fs::path& path) {
  std::ifstream file;
  if (!is_url(path)) {
    file.open(path, std::ios::binary);
    if (!file) throw_unreadable(path, errno);
    if (!fs::is_regular_file(path))
      refuse("{}: cannot read it: it is not a regular file", path.string());
  }
  const auto read = [&](int64_t offset, std::span<char> out) {
    if (is_url(path)) return remote::read_cached(path, offset, out);
    if (file.read(out.data(), std::ssize(out)).bad()) throw_unreadable(path, errno);
  };
  const uint64_t size = size_of_file(path);
  uint64_t length = 0;
  if (!is_url(path) || size >= sizeof(length))
    read(0, {reinterpret_cast<char*>(&length), sizeof(length)});
  if (length > kMaxHeaderBytes || length + sizeof(length) > size) {
    refuse_damaged(
        "{}: not a complete safetensors file ({} bytes); it may be empty, cut short, a Git LFS "
        "pointer or in another format",
        path.string(), size);
  }
  std::string header(length, '\0');
  read(sizeof(length), header);
  return header;
}

// The JSON library's conversion would truncate a fraction, or wrap a number that is too large.
Shape counts_in(const json& item, const char* key, const std::string& name, const fs::path& path) {
  Shape counts;
  for (const json& count : item.at(key).get_ref<const json::array_t&>()) {
    if (!count.is_number_unsigned() || count.get<uint64_t>() > INT64_MAX) {
      refuse_damaged(
          "{}: damaged: the tensor {} has {:.40} in its {}, expected a non-negative integer",
          path.string(), name, count.dump(), key);
    }
    counts.push_back(count);
  }
  return counts;
}

bool size_fits(const StoredTensor& entry) {
  const std::optional<c10::ScalarType> type = from_safetensors(entry.dtype);
  return !type || std::cmp_equal(element_count(entry.shape) * c10::elementSize(*type),
                                 entry.end - entry.begin);
}

}  // namespace

FileIndex index_safetensors(const fs::path& path) {
  const std::string header = read_header(path);
  FileIndex index{.header_hash = checksum(header)};
  const int64_t start = std::ssize(header) + 8;
  const int64_t data_bytes = size_of_file(path) - start;
  check_nesting(header, path);
  try {
    const json contents = json::parse(header);
    for (const auto& [name, item] : contents.get_ref<const json::object_t&>()) {
      if (name == "__metadata__") {
        if (!item.is_null()) index.metadata = item.get<Metadata>();
        continue;
      }
      const Shape shape = counts_in(item, "shape", name, path),
                  offsets = counts_in(item, "data_offsets", name, path);
      check_tensor_name(name, path);
      check_tensor_shape(name, shape, path);
      if (offsets.size() != 2)
        refuse_damaged("{}: damaged: the tensor {} needs two data_offsets", path.string(), name);
      const int64_t begin = offsets[0], end = offsets[1];
      if (begin > end || end > data_bytes) {
        refuse_damaged("{}: cut short or damaged: the tensor {} takes bytes {} to {} of {}",
                       path.string(), name, begin, end, data_bytes);
      }
      index.tensors.push_back({name, item.at("dtype"), shape, start + begin, start + end});
      if (!size_fits(index.tensors.back())) {
        refuse_damaged("{}: damaged: the tensor {} has {} bytes, which does not match its shape {}",
                       path.string(), name, end - begin, shape);
      }
    }
  } catch (const json::exception& error) {
    refuse_damaged("{}: its safetensors header is damaged: {:.300}", path.string(), error.what());
  }
  return index;
}

SafetensorsWriter::SafetensorsWriter(const fs::path& path, std::vector<Entry> entries,
                                     std::optional<Metadata> metadata)
    : entries_(std::move(entries)),
      with_checksums_(!metadata),
      metadata_(std::move(metadata).value_or(Metadata())) {
  // All checksums have one length, so the real header fits over this one.
  for (const Entry& entry : entries_) {
    if (with_checksums_) metadata_[entry.name] = checksum(std::string_view());
  }
  const std::string start = header();
  size_t size = start.size();
  for (const Entry& entry : entries_)
    size += element_count(entry.shape) * c10::elementSize(entry.type);
  file_.emplace(path, size, start.size()).write(start);
}

std::string SafetensorsWriter::header() {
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
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header;
}

void SafetensorsWriter::write(const at::Tensor& tensor) {
  const at::Tensor dense = tensor.cpu().contiguous();
  const Entry& entry = entries_.at(written_++);
  if (with_checksums_) metadata_[entry.name] = checksum(dense);
  file_->write(bytes_of(dense));
}

void SafetensorsWriter::finish() {
  if (with_checksums_) file_->rewrite_start(header());
  file_->finish();
}

std::string checksum(const at::Tensor& tensor) {
  return checksum(bytes_of(tensor.cpu().contiguous()));
}

}  // namespace runtime
