#include <runtime/dataset.hpp>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>
#include <numbers>
#include <set>
#include <sstream>

namespace {

class Synthetic {
 public:
  static constexpr const char* name = "synthetic";
  static constexpr const char* summary = "Random samples of the shape that the model asks for";

  static std::vector<rt::Option> options() {
    using rt::Option;
    return {
        Option::integer("samples", "The number of samples in an epoch")
            .defaults_to("1024")
            .at_least(1),
        Option::integer("shape", "Sizes of the model's variable dimensions, such as {length = 256}")
            .table()
            .defaults_to("{}")
            .at_least(1)
            .at_most(1 << 24),
    };
  }

  Synthetic(const rt::Options& options, const rt::Blueprint& model)
      : size_(options.get<int64_t>("samples")),
        length_(model.extra_tokens()),
        model_(model),
        fields_(model.fields()) {
    std::erase_if(fields_,
                  [](const rt_field* field) { return (field->flags & RT_FIELD_ALTERNATIVE) != 0; });
    std::map<std::string, int64_t> sizes;
    for (const rt_field* field : fields_) {
      for (const auto& [dimension, typical] : std::span(field->dimensions, field->ndim)) {
        if (dimension != nullptr) sizes.emplace(dimension, typical);
      }
    }
    for (const auto& [dimension, size] : options.get<rt::Table<int64_t>>("shape")) {
      if (!sizes.contains(dimension)) {
        std::string known;
        for (const auto& [other, typical] : sizes) known += " " + other;
        options.refuse("shape", "the model has no dimension \"", dimension,
                       "\"; its variable dimensions are:", known);
      }
      sizes[dimension] = size;
    }
    for (const rt_field* field : fields_) {
      rt::Shape& shape = shapes_.emplace_back();
      for (const auto& [dimension, fixed] : std::span(field->dimensions, field->ndim)) {
        shape.push_back(dimension != nullptr ? sizes[dimension] : fixed);
      }
      length_ += rt::tokens_of(*field, rt::element_count(shape));
    }
  }

  static void stand_in(const rt::Options& options, const rt::Blueprint& model,
                       const rt::Sample& sample) {
    Synthetic(options, model).read(0, rt::RandomKey(0), sample);
  }

  int64_t size() const { return size_; }
  int64_t length(int64_t /*index*/) const { return length_; }

  // Integers are uniform below the field's limit, and skip the values that the property
  // FIELD.reserved lists. Floats are standard normal.
  void read(int64_t index, const rt::RandomKey& /*key*/, const rt::Sample& sample) const {
    const rt::RandomKey key(index);  // the same sample in every epoch
    for (size_t i = 0; i < fields_.size(); ++i) {
      const rt_field& field = *fields_[i];
      const int64_t count = rt::element_count(shapes_[i]);
      if (field.dtype == RT_INT64) {
        const auto limit = static_cast<double>(field.limit);
        std::vector<int64_t> values(count);
        std::ranges::transform(key.uniform(field.name, count), values.begin(),
                               [&](double u) { return static_cast<int64_t>(u * limit); });
        skip_reserved(field, values);
        sample.set(field.name, rt::as_array(values, shapes_[i]));
      } else {
        const std::vector<double> u = key.uniform(field.name, 2 * count);
        std::vector<double> values(count);
        for (int64_t j = 0; j < count; ++j) {
          values[j] =
              std::sqrt(-2 * std::log(u[j])) * std::cos(2 * std::numbers::pi * u[count + j]);
        }
        sample.set(field.name, rt::as_array(values, shapes_[i]));
      }
    }
  }

 private:
  void skip_reserved(const rt_field& field, std::vector<int64_t>& values) const {
    std::istringstream listed(
        model_.property(rt::text(field.name, ".reserved").c_str()).value_or(""));
    const std::set<int64_t> reserved{std::istream_iterator<int64_t>(listed), {}};
    for (int64_t& value : values) {
      for (size_t i = 0; i < reserved.size() && reserved.contains(value); ++i)
        value = (value + 1) % field.limit;
    }
  }

  int64_t size_, length_;
  rt::Blueprint model_;
  std::vector<const rt_field*> fields_;
  std::vector<rt::Shape> shapes_;
};

}  // namespace

RT_DATASET_PLUGIN(Synthetic)
