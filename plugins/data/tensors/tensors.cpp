#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include <runtime/archive.hpp>
#include <runtime/dataset.hpp>
#include <runtime/kit/files.hpp>
#include <runtime/kit/files/hash.hpp>

namespace {

int64_t byte_count(const rt_array& array) {
  const auto is = [&](auto... types) { return ((array.dtype == types) || ...); };
  return rt::element_count(array) * (is(RT_FLOAT64, RT_INT64, RT_UINT64)                ? 8
                                     : is(RT_FLOAT32, RT_INT32, RT_UINT32)              ? 4
                                     : is(RT_BFLOAT16, RT_FLOAT16, RT_INT16, RT_UINT16) ? 2
                                                                                        : 1);
}

// The host memory-maps a tensor's file, and touching an unreadable page would raise SIGBUS. This
// prefaults the pages, on Linux 5.14 and later. Returns 0 or EIO.
int read_pages(const rt_array& array) {
  constexpr int kPopulateRead = 22;  // MADV_POPULATE_READ, which older headers lack
  char* data = const_cast<char*>(static_cast<const char*>(array.data));
  const size_t before = reinterpret_cast<uintptr_t>(data) % sysconf(_SC_PAGESIZE);
  const bool has_failed = madvise(data - before, before + byte_count(array), kPopulateRead) != 0;
  return has_failed && errno == EFAULT ? EIO : 0;
}

// Applies files::retry to a call of the host.
void retry_host(const rt::files::Path& path, const std::function<int()>& attempt) {
  rt::files::retry(path, [&] {
    try {
      return attempt();
    } catch (const rt::Error& error) {
      if (rt::files::is_storage_error(error.system_code())) return error.system_code();
      throw;
    }
  });
}

class Tensors {
 public:
  static constexpr const char* name = "tensors";
  static constexpr const char* summary = "Safetensors files whose tensors are named SAMPLE.FIELD";

  static std::vector<rt::Option> options() { return {rt::files::path_option()}; }

  Tensors(const rt::Options& options, const rt::Blueprint& model)
      : paths_(rt::files::find(options, {".safetensors"})) {
    for (const rt::files::Path& path : paths_) add_file(path);
    std::ranges::sort(tensors_, {},
                      [](const StoredTensor& t) { return std::pair(t.sample, t.field); });

    const std::vector<const rt_field*> fields = model.fields();
    const int64_t extra_tokens = model.extra_tokens();
    for (size_t i = 0; i < tensors_.size(); ++i) {
      const StoredTensor& tensor = tensors_[i];
      if (i == 0 || tensor.sample != tensors_[i - 1].sample) {
        samples_.push_back({i, i, extra_tokens});
      } else if (tensor.field == tensors_[i - 1].field) {
        rt::refuse(paths_[tensor.file].string(), ": ", tensor.sample, ".", tensor.field,
                   " is also in ", paths_[tensors_[i - 1].file].string(),
                   "; give every sample a unique name");
      }
      samples_.back().end = i + 1;
      const auto field = std::ranges::find(fields, tensor.field, &rt_field::name);
      if (field != fields.end()) samples_.back().length += rt::tokens_of(**field, tensor.count);
    }
  }

  int64_t size() const { return std::ssize(samples_); }
  int64_t length(int64_t index) const { return samples_[index].length; }
  const std::vector<rt::files::Path>& sample_files() const { return paths_; }

  void read(int64_t index, const rt::RandomKey& /*key*/, const rt::Sample& sample) const {
    for (size_t i = samples_[index].begin; i < samples_[index].end; ++i) {
      const StoredTensor& stored = tensors_[i];
      sample.set_name(rt::text(paths_[stored.file].string(), ": sample ", stored.sample));
      sample.set(std::string(stored.field).c_str(), load(stored).array());
    }
  }

  // Hashes every tensor's name and layout, and the values of as many samples as are quick to read.
  uint64_t contents_hash() const {
    constexpr int64_t kHashedBytes = 128 << 20, kMinSamples = 16, kMaxSamples = 4096;
    rt::files::Hash hash;
    for (const StoredTensor& stored : tensors_)
      hash.add(stored.sample).add(stored.field).add(stored.layout);
    const int64_t count = bytes_ <= kHashedBytes ? size()
                                                 : std::clamp(kHashedBytes / (bytes_ / size() + 1),
                                                              kMinSamples, kMaxSamples);
    for (const int64_t index : rt::files::evenly_spaced(size(), count)) {
      for (size_t i = samples_[index].begin; i < samples_[index].end; ++i) {
        const rt::Tensor tensor = load(tensors_[i]);
        const rt_array array = tensor.array();
        hash.add(std::string_view(static_cast<const char*>(array.data), byte_count(array)));
      }
    }
    return hash.value();
  }

 private:
  struct StoredTensor {
    std::string_view sample, field;
    size_t file;
    int64_t count;
    uint64_t layout;  // a hash of its dtype and shape
  };
  struct Range {
    size_t begin, end = 0;
    int64_t length = 0;
  };

  rt::Tensor load(const StoredTensor& stored) const {
    rt::Tensor tensor;
    retry_host(paths_[stored.file], [&] {
      tensor = archives_[stored.file].read(rt::text(stored.sample, ".", stored.field));
      return stored.count > 0 ? read_pages(tensor.array()) : 0;
    });
    return tensor;
  }

  void add_file(const rt::files::Path& path) {
    retry_host(path, [&] {
      archives_.emplace_back(path.string());
      return 0;
    });
    const std::vector<rt::Archive::Entry> entries = archives_.back().entries();
    if (entries.empty()) rt::refuse(path.string(), ": it holds no tensors");
    for (const auto& [full_name, layout] : entries) {
      const size_t dot = full_name.rfind('.');
      if (dot == std::string_view::npos) {
        rt::refuse(path.string(), ": got a tensor named \"", full_name,
                   "\", expected SAMPLE.FIELD, such as 0001.", full_name);
      }
      rt::files::Hash hash = rt::files::Hash().add(layout.dtype);
      for (const int64_t size : std::span(layout.shape, layout.ndim)) hash.add(size);
      bytes_ += byte_count(layout);
      tensors_.push_back({full_name.substr(0, dot), full_name.substr(dot + 1), archives_.size() - 1,
                          rt::element_count(layout), hash.value()});
    }
  }

  std::vector<rt::files::Path> paths_;
  std::vector<rt::Archive> archives_;
  std::vector<StoredTensor> tensors_;
  std::vector<Range> samples_;
  int64_t bytes_ = 0;
};

}  // namespace

RT_DATASET_PLUGIN(Tensors)
