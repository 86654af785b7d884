#include "formats/torch_file.h"

#include <caffe2/serialize/inline_container.h>

#include <fstream>

#include "base/checksum.h"
#include "base/error.h"
#include "base/file.h"
#include "base/storage_error.h"
#include "device/dtype.h"
#include "formats/bounds.h"
#include "formats/pickle.h"

namespace runtime {
namespace {

constexpr std::string_view kZipMagic = "PK\x03\x04";
constexpr std::string_view kLegacyMagic = "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46";
constexpr size_t kMaxPickleBytes = 100'000'000, kMaxNameBytes = 1000;
constexpr double kMaxExpandedBytes = 1 << 30;

std::string bytes_at(const fs::path& path, size_t offset, size_t count) {
  std::ifstream file(path, std::ios::binary);
  std::string bytes(count, '\0');
  file.seekg(static_cast<std::streamoff>(offset)).read(bytes.data(), std::ssize(bytes));
  bytes.resize(file.gcount());
  return bytes;
}

bool calls(const Pickled& object, std::string_view name) {
  return object.kind == Pickled::kCall && object.callee->text.starts_with(name);
}

bool is_tensor(const Pickled& object) {
  return calls(object, "torch._utils._rebuild_");
}

// Returns the entries with string keys. An overlong key is truncated to one byte over the limit, so
// that it is still rejected.
std::map<std::string, const Pickled*> entries_of(const Pickled& object) {
  std::map<std::string, const Pickled*> entries;
  if (object.kind == Pickled::kSequence) return entries;
  for (size_t i = 0; i + 1 < object.items.size(); i += 2) {
    const Pickled& key = *object.items[i];
    if (key.kind == Pickled::kText)
      entries[key.text.substr(0, kMaxNameBytes + 1)] = object.items[i + 1];
  }
  return entries;
}

// Any other type keeps PyTorch's name, and is refused if it is read.
std::string dtype_of(const std::string& name) {
  static const std::map<std::string, std::string> kStorages = {
      {"torch.FloatStorage", "F32"}, {"torch.BFloat16Storage", "BF16"},
      {"torch.HalfStorage", "F16"},  {"torch.DoubleStorage", "F64"},
      {"torch.LongStorage", "I64"},  {"torch.IntStorage", "I32"},
      {"torch.ShortStorage", "I16"}, {"torch.CharStorage", "I8"},
      {"torch.ByteStorage", "U8"},   {"torch.BoolStorage", "BOOL"}};
  return kStorages.contains(name) ? kStorages.at(name) : name.substr(0, kMaxNameBytes);
}

// DistributedDataParallel and torch.compile put these before every name.
void drop_wrapper_prefixes(std::vector<StoredTensor>& tensors) {
  for (const std::string_view prefix : {"_orig_mod.", "module.", "_orig_mod."}) {
    const auto has_it = [&](const StoredTensor& tensor) { return tensor.name.starts_with(prefix); };
    if (!std::ranges::all_of(tensors, has_it)) continue;
    for (StoredTensor& tensor : tensors) tensor.name.erase(0, prefix.size());
  }
}

class TorchFile {
 public:
  explicit TorchFile(const fs::path& path) : path_(path), zip_(path.string()) {}

  FileIndex index() {
    if (zip_.hasRecord("byteorder") && record("byteorder") != "little")
      refuse("{}: it is big-endian; load and save it again with PyTorch", path_.string());
    const std::string bytes = record("data.pkl");
    const Pickle pickle(bytes, path_.string());
    FileIndex index{.header_hash = checksum(bytes)};
    for (const auto& [name, object] : weights_in(pickle.root())) {
      if (is_tensor(*object)) index.tensors.push_back(locate(name, *object));
    }
    drop_wrapper_prefixes(index.tensors);
    return index;
  }

 private:
  std::string record(const std::string& name) {
    if (!zip_.hasRecord(name)) damaged(name, "is missing");
    if (zip_.getRecordSize(name) > kMaxPickleBytes) {
      refuse("{}: its {} has more than {} bytes; save the weights alone", path_.string(), name,
             kMaxPickleBytes);
    }
    const auto [data, size] = zip_.getRecord(name);
    return {static_cast<const char*>(data.get()), size};
  }

  std::map<std::string, const Pickled*> weights_in(const Pickled& root) const {
    const auto has_tensors = [](const auto& entries) {
      return std::ranges::any_of(entries,
                                 [](const auto& entry) { return is_tensor(*entry.second); });
    };
    std::map<std::string, const Pickled*> top = entries_of(root);
    for (const char* key : {"model", "module", "state_dict"}) {
      if (top.contains(key) && has_tensors(entries_of(*top[key]))) return entries_of(*top[key]);
    }
    if (has_tensors(top)) return top;
    std::vector<std::string> keys;
    for (const auto& [key, value] : top) keys.push_back(key);
    keys.resize(std::min<size_t>(keys.size(), 20));
    refuse(
        "{}: expected a dictionary of tensors, bare or under \"model\", \"module\" or "
        "\"state_dict\", "
        "but its keys are {}; save model.state_dict()",
        path_.string(), keys);
  }

  // _rebuild_tensor_v2(storage, offset, shape, strides, ...), where the storage is
  // ("storage", type, record, device, elements). _v3 has the type for its seventh argument.
  StoredTensor locate(const std::string& name, const Pickled& given) {
    if (name.size() > kMaxNameBytes) {
      refuse("{}: the name {:.40}... has more than {} bytes; shorten it", path_.string(), name,
             kMaxNameBytes);
    }
    check_tensor_name(name, path_);
    const Pickled& call =
        calls(given, "torch._utils._rebuild_parameter") && !given.argument->items.empty()
            ? *given.argument->items[0]
            : given;
    if (!calls(call, "torch._utils._rebuild_tensor")) return {name, "no dense tensor"};
    const std::vector<const Pickled*>& arguments = call.argument->items;
    if (arguments.size() < 4 || arguments[0]->kind != Pickled::kPersistent ||
        arguments[0]->argument->items.size() < 3) {
      damaged(name, "has no storage");
    }
    const std::vector<const Pickled*>& storage = arguments[0]->argument->items;
    const bool is_untyped = calls(call, "torch._utils._rebuild_tensor_v3") && arguments.size() > 6;
    StoredTensor tensor{.name = name,
                        .dtype = dtype_of((is_untyped ? arguments[6] : storage[1])->text),
                        .shape = sizes(name, arguments[2]->items),
                        .strides = sizes(name, arguments[3]->items)};
    if (tensor.shape.size() != tensor.strides.size()) damaged(name, "has the wrong strides");
    check_tensor_shape(name, tensor.shape, path_);
    const std::optional<c10::ScalarType> type = from_safetensors(tensor.dtype);
    if (!type || std::ranges::count(tensor.shape, 0) > 0) return tensor;

    // This uses doubles, which cannot overflow and are exact for every value that passes the
    // checks.
    const auto size = static_cast<double>(c10::elementSize(*type));
    const double begin = size * static_cast<double>(sizes(name, {arguments[1]})[0]);
    double end = begin + size, bytes = size;
    for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
      const auto length = static_cast<double>(tensor.shape[axis]);
      end += size * (length - 1) * static_cast<double>(tensor.strides[axis]);
      bytes *= length;
    }
    const auto [start, room] = place_of("data/" + storage[2]->text.substr(0, kMaxNameBytes));
    if (end > static_cast<double>(room)) damaged(name, "lies outside its storage");
    // Strides can repeat elements, which reading then materialises.
    if (bytes > std::max(end - begin, kMaxExpandedBytes)) {
      refuse("{}: the tensor {} repeats its elements to more than {} bytes; save it contiguous",
             path_.string(), name, kMaxExpandedBytes);
    }
    tensor.begin = start + static_cast<int64_t>(begin);
    tensor.end = start + static_cast<int64_t>(end);
    return tensor;
  }

  Shape sizes(const std::string& name, const std::vector<const Pickled*>& items) const {
    if (items.size() > kMaxStoredRank) damaged(name, "has too many dimensions");
    Shape values;
    for (const Pickled* item : items) {
      if (item->kind != Pickled::kInteger || item->integer < 0) damaged(name, "has a wrong size");
      values.push_back(item->integer);
    }
    return values;
  }

  // Returns the record's first byte in the file, and its size.
  std::pair<int64_t, int64_t> place_of(const std::string& name) {
    constexpr size_t kMethodOffset = 8;  // in a zip member's header; 0 means stored as it is
    if (!zip_.hasRecord(name)) damaged(name, "is missing");
    if (bytes_at(path_, zip_.getRecordHeaderOffset(name) + kMethodOffset, 2) != std::string(2, 0)) {
      refuse("{}: it was zipped again with compression; load and save it with PyTorch",
             path_.string());
    }
    const size_t start = zip_.getRecordOffset(name), size = zip_.getRecordSize(name);
    if (size > fs::file_size(path_) || start > fs::file_size(path_) - size)
      damaged(name, "is cut short");
    return {start, size};
  }

  [[noreturn]] void damaged(const std::string& what, const char* how) const {
    refuse_damaged("{}: damaged: {} {}", path_.string(), what, how);
  }

  fs::path path_;
  caffe2::serialize::PyTorchStreamReader zip_;
};

}  // namespace

bool is_torch_file(const fs::path& path) {
  const std::string opening = bytes_at(path, 0, kLegacyMagic.size());
  return opening == kLegacyMagic || opening.starts_with(kZipMagic);
}

FileIndex index_torch_file(const fs::path& path) {
  if (bytes_at(path, 0, kLegacyMagic.size()) == kLegacyMagic) {
    refuse("{}: it has the format of PyTorch before 1.6; load and save it with a later one",
           path.string());
  }
  errno = 0;  // LibTorch's zip reader reports a failed read only in its message
  try {
    return TorchFile(path).index();
  } catch (const c10::Error& error) {
    if (const int code = errno; is_transient(code)) throw_unreadable(path, code);
    refuse_damaged(
        "{}: not a complete PyTorch file ({} bytes); it may be cut short. The cause: {:.120}",
        path.string(), fs::file_size(path), error.what_without_backtrace());
  }
}

}  // namespace runtime
