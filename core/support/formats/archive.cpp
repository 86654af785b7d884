#include "formats/archive.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "device/dtype.h"
#include "formats/safetensors.h"
#include "formats/torch_file.h"
#include "formats/weight_files.h"
#include "remote/objects.h"

namespace runtime {
namespace {

at::Tensor mapped(const fs::path& path, const StoredTensor& entry, c10::ScalarType type) {
  const int64_t skipped = entry.begin % sysconf(_SC_PAGESIZE);
  const size_t length = entry.end - entry.begin + skipped;
  const auto unreadable = [&](int code) {
    return Error(
        RT_FAILED,
        fmt::format("{}: cannot read {}: {}", path.string(), entry.name, std::strerror(code)),
        code);
  };
  const int descriptor = open(path.c_str(), O_RDONLY);
  if (descriptor < 0) throw unreadable(errno);
  void* pages =
      mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE, descriptor, entry.begin - skipped);
  const int problem = errno;
  close(descriptor);
  if (pages == MAP_FAILED) throw unreadable(problem);
  const at::Tensor bytes = at::from_blob(
      static_cast<char*>(pages) + skipped, {entry.end - entry.begin},
      [pages, length](void* /*data*/) { munmap(pages, length); }, at::kByte);
  return skipped % c10::elementSize(type) == 0 ? bytes : bytes.clone();  // to align it
}

// Small tensors share the cache's blocks, so that each does not cost a request.
at::Tensor fetched(const fs::path& url, const StoredTensor& entry) {
  constexpr size_t kMaxCachedBytes = 1 << 20;
  at::Tensor bytes = at::empty({entry.end - entry.begin}, at::kByte);
  const std::span out(static_cast<char*>(bytes.data_ptr()), bytes.nbytes());
  out.size() <= kMaxCachedBytes ? remote::read_cached(url, entry.begin, out)
                                : remote::read_directly(url, entry.begin, out);
  return bytes;
}

}  // namespace

Archive::Archive(const fs::path& path) {
  for (const fs::path& file : weight_files(path)) add_file(file);
  std::ranges::sort(entries_, {}, &Entry::name);
  if (const auto duplicate = std::ranges::adjacent_find(entries_, {}, &Entry::name);
      duplicate != entries_.end()) {
    refuse("{}: the tensor {} is in two shards", path.string(), duplicate->name);
  }
  was_read_.resize(entries_.size());
}

void Archive::add_file(const fs::path& path) {
  FileIndex index =
      !is_url(path) && is_torch_file(path) ? index_torch_file(path) : index_safetensors(path);
  for (StoredTensor& tensor : index.tensors) entries_.push_back({std::move(tensor), files_.size()});
  metadata_.merge(index.metadata);
  header_hash_ = index.header_hash;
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

  const at::Tensor bytes = is_url(path) ? fetched(path, *entry) : mapped(path, *entry, *type);
  const at::Tensor flat = bytes.view(*type);
  return entry->strides.empty() ? flat.view(entry->shape)
                                : flat.as_strided(entry->shape, entry->strides).contiguous();
}

std::vector<std::string> Archive::unread() const {
  std::vector<std::string> names;
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (!was_read_[i]) names.push_back(entries_[i].name);
  }
  return names;
}

}  // namespace runtime
