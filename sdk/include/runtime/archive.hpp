// Reads and writes named tensors in safetensors or PyTorch files.
#pragma once

#include <runtime/tensor.hpp>

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace rt {

class Archive {
 public:
  struct Entry {
    std::string_view name;
    rt_array layout;  // without data
  };

  // Opens a file, or a folder of weights in Hugging Face's layout.
  explicit Archive(const std::string& path) : handle_(open(path), host().archive_close) {}
  // Wraps an archive that the host owns.
  explicit Archive(rt_archive* lent) : handle_(lent, [](rt_archive* /*unused*/) {}) {}

  // Lists the tensors, sorted bytewise by name.
  std::vector<Entry> entries() const {
    std::vector<Entry> entries;
    rt_array layout{};
    while (const char* name = host().archive_entry(handle_.get(), std::ssize(entries), &layout)) {
      entries.push_back({name, layout});
    }
    return entries;
  }

  // Reads a tensor into CPU memory. The handle is empty if there is no such tensor.
  Tensor read(const std::string& name) const {
    return Tensor::from(host().archive_read, handle_.get(), name.c_str());
  }

 private:
  static rt_archive* open(const std::string& path) {
    rt_archive* handle = nullptr;
    check(host().archive_open(path.c_str(), &handle));
    return handle;
  }

  std::unique_ptr<rt_archive, void (*)(rt_archive*)> handle_;
};

inline void write_archive(const std::string& path, const std::map<std::string, Tensor>& tensors) {
  std::vector<const char*> names;
  std::vector<rt_tensor*> handles;
  for (const auto& [name, tensor] : tensors) {
    names.push_back(name.c_str());
    handles.push_back(tensor.get());
  }
  check(host().archive_write(path.c_str(), names.data(), handles.data(), std::ssize(names)));
}

}  // namespace rt
