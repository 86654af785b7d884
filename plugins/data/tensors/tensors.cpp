#include <runtime/archive.hpp>
#include <runtime/dataset.hpp>

#include <algorithm>

#include "files/files.h"

namespace {

class Tensors {
 public:
  static constexpr const char* name = "tensors";
  static constexpr const char* summary = "Safetensors files whose tensors are named SAMPLE.FIELD";

  static std::vector<rt::Option> options() { return {files::path_option()}; }

  Tensors(const rt::Options& options, const rt::Blueprint& model)
      : paths_(files::find(options, {".safetensors"})) {
    for (const files::Path& path : paths_) add_file(path);
    std::ranges::sort(tensors_, {}, [](const Stored& t) { return std::pair(t.sample, t.field); });

    const std::vector<const rt_field*> fields = model.fields();
    const int64_t extra_tokens = model.extra_tokens();
    for (size_t i = 0; i < tensors_.size(); ++i) {
      const Stored& tensor = tensors_[i];
      if (i == 0 || tensor.sample != tensors_[i - 1].sample) {
        samples_.push_back({i, i, extra_tokens});
      } else if (tensor.field == tensors_[i - 1].field) {
        rt::refuse(paths_[tensor.file].string(), ": ", tensor.sample, ".", tensor.field,
                   " is also in ", paths_[tensors_[i - 1].file].string(),
                   "; give every sample a name of its own");
      }
      samples_.back().end = i + 1;
      const auto field = std::ranges::find(fields, tensor.field, &rt_field::name);
      if (field != fields.end()) samples_.back().length += rt::tokens_of(**field, tensor.count);
    }
  }

  int64_t size() const { return std::ssize(samples_); }
  int64_t length(int64_t index) const { return samples_[index].length; }

  void read(int64_t index, const rt::RandomKey& /*key*/, const rt::Sample& sample) const {
    for (size_t i = samples_[index].begin; i < samples_[index].end; ++i) {
      const Stored& stored = tensors_[i];
      sample.set_name(rt::text(paths_[stored.file].string(), ": sample ", stored.sample));
      const rt::Tensor tensor =
          archives_[stored.file].read(rt::text(stored.sample, ".", stored.field));
      sample.set(std::string(stored.field).c_str(), tensor.array());
    }
  }

 private:
  struct Stored {
    std::string_view sample, field;
    size_t file;
    int64_t count;
  };
  struct Range {
    size_t begin, end = 0;
    int64_t length = 0;
  };

  void add_file(const files::Path& path) {
    const std::vector<rt::Archive::Entry> entries = archives_.emplace_back(path.string()).entries();
    if (entries.empty()) rt::refuse(path.string(), ": it holds no tensors");
    for (const auto& [full_name, layout] : entries) {
      const size_t dot = full_name.rfind('.');
      if (dot == std::string_view::npos) {
        rt::refuse(path.string(), ": got a tensor named \"", full_name,
                   "\", expected SAMPLE.FIELD, such as 0001.", full_name);
      }
      tensors_.push_back({full_name.substr(0, dot), full_name.substr(dot + 1), archives_.size() - 1,
                          rt::element_count(layout)});
    }
  }

  std::vector<files::Path> paths_;
  std::vector<rt::Archive> archives_;
  std::vector<Stored> tensors_;
  std::vector<Range> samples_;
};

}  // namespace

RT_DATASET_PLUGIN(Tensors)
