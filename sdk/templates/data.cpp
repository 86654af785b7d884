// A dataset of token sequences that count upwards, each token labelled with the next. It suits any
// model with the fields input_ids and labels.
#include <runtime/dataset.hpp>

namespace {

using rt::Option;

class Counting {
 public:
  static constexpr const char* name = "@NAME@";
  static constexpr const char* summary = "Tokens that count upwards";

  // These are the keys of [data]. Option::path declares a file, whose path the host makes absolute.
  static std::vector<Option> options() {
    return {
        Option::integer("samples", "The number of samples in an epoch")
            .defaults_to("1024")
            .at_least(1),
        Option::integer("longest", "The maximum tokens per sample").defaults_to("32").at_least(1),
    };
  }

  Counting(const rt::Options& options, const rt::Blueprint& model)
      : size_(options.get<int64_t>("samples")), longest_(options.get<int64_t>("longest")) {
    const rt_field* ids = model.field("input_ids");
    if (ids == nullptr || ids->limit == 0 || model.field("labels") == nullptr) {
      options.refuse("plugin", name, " needs a model with the fields input_ids and labels");
    }
    vocabulary_ = ids->limit;
  }

  // These run on several threads at a time. The host shuffles, batches and distributes the samples.
  int64_t size() const { return size_; }

  // Returns the number of tokens, without reading the sample.
  int64_t length(int64_t index) const { return longest_ - index % ((longest_ + 1) / 2); }

  // Take random numbers only from `key`, so that a sample is the same on any layout and after a
  // resume.
  void read(int64_t index, const rt::RandomKey& key, const rt::Sample& sample) const {
    const auto first = static_cast<int64_t>(key.uniform("first", 1)[0] * vocabulary_);
    std::vector<int64_t> ids, labels;
    for (int64_t i = 0; i < length(index); ++i) {
      ids.push_back((first + i) % vocabulary_);
      labels.push_back((first + i + 1) % vocabulary_);
    }
    sample.set("input_ids", ids);
    sample.set("labels", labels);
  }

  // Describes the largest sample for `runtime plan`, which opens no data.
  static void stand_in(const rt::Options& options, const rt::Blueprint& /*model*/,
                       const rt::Sample& sample) {
    for (const char* field : {"input_ids", "labels"})
      sample.set_zeros(field, {options.get<int64_t>("longest")});
  }

 private:
  int64_t size_, longest_, vocabulary_ = 0;
};

}  // namespace

RT_DATASET_PLUGIN(Counting)
