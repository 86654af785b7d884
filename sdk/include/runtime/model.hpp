// To write a model plugin, derive from rt::Model, declare everything in the constructor, and end
// the file with RT_MODEL_PLUGIN(YourModel). The class needs these members:
//
//   static constexpr const char* name, summary;
//   static std::vector<rt::Option> options();
//   YourModel(const rt::Options& options, rt_blueprint* blueprint);
//   rt::Counts count(const rt::SampleView& sample) const;
//
// Add these if stored tensors need renaming or reshaping:
//
//   rt::Tensor import_parameter(const rt::Archive& archive, rt::Parameter parameter) const;
//   bool ignores_stored(std::string_view name) const;
//   rt::Tensor import_part(const rt::Archive& archive, rt::Parameter stack, int32_t part) const;
//
// Add this if the model reads files besides its weights and those that it exports (see
// RT_CONTENTS_EXTENSION):
//
//   uint64_t contents_hash() const;
//
// Add these for `runtime sample`, `prepare` and `predict`. task.hpp describes the classes:
//
//   using Sampler = YourSampler;
//   using Preparer = YourPreparer;
//   using Predictor = YourPredictor;
#pragma once

#include <runtime/archive.hpp>
#include <runtime/blueprint.hpp>
#include <runtime/layers.hpp>
#include <runtime/ops.hpp>
#include <runtime/plugin.hpp>
#include <runtime/task.hpp>

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rt {

struct Init {
  int32_t kind = RT_INIT_CONSTANT;
  double scale = 0;
  std::vector<float> values{};
  Parameter original{};

  static Init constant(double value) { return {RT_INIT_CONSTANT, value}; }
  static Init normal(double deviation) { return {RT_INIT_NORMAL, deviation}; }
  static Init uniform(double bound) { return {RT_INIT_UNIFORM, bound}; }
  static Init of(std::vector<float> values) { return {RT_INIT_VALUES, 0, std::move(values)}; }
  static Init copy_of(Parameter original) { return {RT_INIT_COPY, 0, {}, original}; }
};

struct ParameterSpec {
  std::string name;
  Shape shape;
  Init init{};
  std::vector<rt_segment> segments{};
  uint32_t flags = 0;
  std::optional<int64_t> zero_row{};
  std::vector<std::string> export_names{};
  std::string loaded_name{};
};

struct SourceSpec {
  std::string name;
  std::string key;
  std::optional<std::string> path;
  std::vector<Parameter> parameters;
};

struct UnitSpec {
  std::string name;
  std::vector<Parameter> parameters{};  // empty handles are skipped
  std::vector<std::string> reads{};
  std::vector<std::string> writes{};
  double flops_per_token = 0;
  double flops_per_token_pair = 0;
  uint32_t flags = 0;
};

struct FieldSpec {
  std::string name;
  rt_dtype dtype;
  std::vector<rt_dimension> dimensions;
  int64_t limit = 0;
  uint32_t flags = 0;
  int64_t elements_per_token = 0;
};

struct Counts {
  int64_t tokens = 0;
  std::vector<int64_t> terms;  // one per loss term
};

class SampleView {
 public:
  explicit SampleView(const rt_sample* handle) : handle_(handle) {}

  rt_array operator[](Field field) const {
    rt_array array{};
    check(host().sample_get(handle_, field.index, &array));
    return array;
  }

 private:
  const rt_sample* handle_;
};

// The model's sums over a global batch, or over the validation data.
class Totals {
 public:
  explicit Totals(const double* const* sums) : sums_(sums) {}

  std::span<const double> operator[](Sum sum) const {
    return {sums_[sum.index], static_cast<size_t>(sum.size)};
  }

 private:
  const double* const* sums_;
};

class Model {
 public:
  using Forward = std::function<void(const Pass&)>;
  using Metric = std::function<double(const Totals&)>;
  using MetricOfRows = std::function<double(std::span<const double> values, int64_t rows)>;
  using Update = std::function<Tensor(const Tensor& value, const Tensor& sum)>;

  explicit Model(rt_blueprint* blueprint) : blueprint_(blueprint) {}
  // A model cannot be copied, since its units capture `this`.
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  void run_unit(int32_t unit, const Pass& pass) const { forwards_.at(unit)(pass); }
  int32_t unit_count() const { return count_of(forwards_); }
  int32_t term_count() const { return term_count_; }

  // Returns "sample", "prepare" or "predict" if the model was created for that, and otherwise "".
  std::string task() const { return Blueprint(blueprint_).property(RT_PROPERTY_TASK).value_or(""); }

  // The constructor declares the model through the following functions.

  Parameter add_parameter(const ParameterSpec& spec) {
    if (spec.init.kind == RT_INIT_VALUES) as_array(spec.init.values, spec.shape);
    const std::vector<const char*> export_names = c_strings(spec.export_names);
    auto parameter = sized<rt_parameter>();
    parameter.name = spec.name.c_str();
    parameter.shape = spec.shape.data();
    parameter.ndim = count_of(spec.shape);
    parameter.flags = spec.flags | (spec.zero_row ? RT_PARAMETER_ZERO_ROW : 0);
    parameter.init = spec.init.kind;
    parameter.original = spec.init.original.index;
    parameter.scale = spec.init.scale;
    parameter.values = spec.init.values.data();
    parameter.zero_row = spec.zero_row.value_or(0);
    parameter.segments = spec.segments.data();
    parameter.segment_count = count_of(spec.segments);
    parameter.export_names = export_names.data();
    parameter.export_name_count = count_of(export_names);
    parameter.loaded_name = spec.loaded_name.empty() ? nullptr : spec.loaded_name.c_str();
    check(host().blueprint_add_parameter(blueprint_, &parameter));
    return {parameter_count_++};
  }

  // Together, these two list the parameters that a unit has just declared.
  Parameter next_parameter() const { return {parameter_count_}; }
  std::vector<Parameter> parameters_since(Parameter first) const {
    std::vector<Parameter> parameters;
    while (first.index < parameter_count_) parameters.push_back({first.index++});
    return parameters;
  }

  void add_source(const SourceSpec& spec) {
    const std::vector<int32_t> parameters = numbers_of(spec.parameters);
    auto source = sized<rt_source>();
    source.name = spec.name.c_str();
    source.key = spec.key.c_str();
    source.path = spec.path ? spec.path->c_str() : nullptr;
    source.parameters = parameters.data();
    source.parameter_count = count_of(parameters);
    check(host().blueprint_add_source(blueprint_, &source));
  }

  void add_unit(const UnitSpec& spec, Forward forward) {
    const std::vector<int32_t> parameters = numbers_of(spec.parameters);
    const std::vector<const char*> reads = c_strings(spec.reads), writes = c_strings(spec.writes);
    auto unit = sized<rt_unit>();
    unit.name = spec.name.c_str();
    unit.parameters = parameters.data();
    unit.parameter_count = count_of(parameters);
    unit.reads = reads.data();
    unit.read_count = count_of(reads);
    unit.writes = writes.data();
    unit.write_count = count_of(writes);
    unit.flops_per_token = spec.flops_per_token;
    unit.flops_per_token_pair = spec.flops_per_token_pair;
    unit.flags = spec.flags;
    check(host().blueprint_add_unit(blueprint_, &unit));
    forwards_.push_back(std::move(forward));
  }

  Field add_field(const FieldSpec& spec) {
    auto field = sized<rt_field>();
    field.name = spec.name.c_str();
    field.dtype = spec.dtype;
    field.flags = spec.flags;
    field.dimensions = spec.dimensions.data();
    field.ndim = count_of(spec.dimensions);
    field.limit = spec.limit;
    field.elements_per_token = spec.elements_per_token;
    check(host().blueprint_add_field(blueprint_, &field));
    return {field_count_++};
  }

  Term add_term(const char* name, uint32_t flags = 0, double weight = 1) {
    const rt_term term{sizeof(rt_term), name, weight, flags};
    check(host().blueprint_add_term(blueprint_, &term));
    return {term_count_++};
  }

  void add_property(const char* name, const std::string& value) {
    check(host().blueprint_add_property(blueprint_, name, value.c_str()));
  }
  void add_export_file(const char* name, const std::string& contents) {
    check(host().blueprint_add_file(blueprint_, name, contents.c_str()));
  }

#if RT_ABI_MINOR >= 1
  // Declares `size` numbers that passes add to, and that the host sums over the global batch.
  Sum add_sum(const char* name, int64_t size) {
    const rt_sum sum{sizeof(rt_sum), name, size};
    check(detail::sums().add_sum(blueprint_, &sum));
    return {sum_count_++, size};
  }

  // Reports a number as "model/NAME" in metrics.jsonl.
  void add_metric(const char* name, Metric compute, uint32_t flags = 0) {
    const auto call = [](void* context, const double* const* sums, double* out) {
      return guard([&] { *out = detail::self_as<Metric>(context)(Totals(sums)); });
    };
    const rt_metric metric{sizeof(rt_metric), name, call,
                           &metrics_.emplace_back(std::move(compute)), flags};
    check(detail::sums().add_metric(blueprint_, &metric));
  }

  // Reports a number as "val_model/NAME", from the [rows, width] values of a whole validation.
  RowMetric add_row_metric(const char* name, int64_t width, MetricOfRows compute,
                           uint32_t flags = 0) {
    const auto call = [](void* context, const double* values, int64_t rows, double* out) {
      return guard([&] {
        const auto& [columns, function] = detail::self_as<KeptRowMetric>(context);
        *out = function(std::span(values, rows * columns), rows);
      });
    };
    const rt_row_metric metric{sizeof(rt_row_metric),
                               name,
                               width,
                               call,
                               &row_metrics_.emplace_back(width, std::move(compute)),
                               flags};
    check(detail::sums().add_row_metric(blueprint_, &metric));
    return {static_cast<int32_t>(row_metrics_.size() - 1)};
  }

  // The parameter gets no gradient. After each step, it becomes what `update` returns.
  void add_state(Parameter parameter, Sum sum, Update update) {
    const auto call = [](void* context, rt_tensor* value, rt_tensor* total, rt_tensor** out) {
      return guard([&] {
        *out = detail::self_as<Update>(context)(Tensor::borrow(value), Tensor::borrow(total))
                   .release();
      });
    };
    const rt_state state{sizeof(rt_state), parameter.index, sum.index, call,
                         &updates_.emplace_back(std::move(update))};
    check(detail::sums().add_state(blueprint_, &state));
  }

  // Returns what `make` gave on rank 0, or in an earlier launch of this run with the same `key`.
  std::string_view derived_file(const char* name, const std::string& key,
                                const std::function<std::string()>& make) {
    std::string made;
    std::function<const char*()> maker = [&] { return (made = make()).c_str(); };
    const auto call = [](void* context, const char** result) {
      return guard([&] { *result = detail::self_as<decltype(maker)>(context)(); });
    };
    const char* contents = nullptr;
    check(detail::derived().file(blueprint_, name, key.c_str(), call, &maker, &contents));
    return contents;
  }

  // Returns what the training data says, or said when this run began. It may be empty.
  std::string_view data_property(const char* name) {
    const char* text = nullptr;
    check(detail::derived().data_property(blueprint_, name, &text));
    return text;
  }
#endif

  const rt_parameter& declaration(Parameter parameter) const {
    return *host().blueprint_parameter(blueprint_, parameter.index);
  }

 private:
  template <typename T>
  static int32_t count_of(const std::vector<T>& items) {
    return static_cast<int32_t>(items.size());
  }
  static std::vector<int32_t> numbers_of(const std::vector<Parameter>& parameters) {
    std::vector<int32_t> numbers;
    for (const Parameter parameter : parameters) {
      if (parameter) numbers.push_back(parameter.index);
    }
    return numbers;
  }
  static std::vector<const char*> c_strings(const std::vector<std::string>& strings) {
    std::vector<const char*> pointers;
    pointers.reserve(strings.size());
    for (const std::string& string : strings) pointers.push_back(string.c_str());
    return pointers;
  }

  rt_blueprint* blueprint_;
  std::vector<Forward> forwards_;
  int32_t parameter_count_ = 0;
  int32_t field_count_ = 0;
  int32_t term_count_ = 0;
#if RT_ABI_MINOR >= 1
  int32_t sum_count_ = 0;
  using KeptRowMetric = std::pair<int64_t, MetricOfRows>;  // with its width
  std::deque<Metric> metrics_;
  std::deque<KeptRowMetric> row_metrics_;
  std::deque<Update> updates_;
#endif
};

namespace detail {

template <typename T>
rt_import_extension import_extension() {
  auto table = sized<rt_import_extension>();
  table.read = [](void* self, rt_archive* archive, int32_t parameter, rt_tensor** out) {
    return guard(
        [&] { *out = self_as<T>(self).import_parameter(Archive(archive), {parameter}).release(); });
  };
  table.ignores = [](void* self, const char* stored, int32_t* out) {
    return guard([&] { *out = self_as<T>(self).ignores_stored(stored) ? 1 : 0; });
  };
#if RT_ABI_MINOR >= 1
  if constexpr (requires { &T::import_part; }) {
    table.read_part = [](void* self, rt_archive* archive, int32_t stack, int32_t part,
                         rt_tensor** out) {
      return guard(
          [&] { *out = self_as<T>(self).import_part(Archive(archive), {stack}, part).release(); });
    };
  }
#endif
  return table;
}

template <typename T>
const void* model_extension(const char* name) {
  if constexpr (requires { &T::import_parameter; }) {
    static const rt_import_extension extension = import_extension<T>();
    if (std::string_view(name) == RT_IMPORT_EXTENSION) return &extension;
  }
#if RT_ABI_MINOR >= 1
  if constexpr (requires { &T::count_work; }) {
    static const rt_work_extension extension{
        sizeof(rt_work_extension), [](void* self, const rt_sample* sample, rt_unit_work* units) {
          return guard([&] {
            const T& model = self_as<T>(self);
            model.count_work(SampleView(sample), std::span(units, model.unit_count()));
          });
        }};
    if (std::string_view(name) == RT_WORK_EXTENSION) return &extension;
  }
  // A model may have a class of that name for a purpose of its own.
  if constexpr (requires { &T::Predictor::piece_count; }) {
    if (std::string_view(name) == RT_PREDICT_EXTENSION)
      return task_extension<T, typename T::Predictor>();
  }
#endif
  if constexpr (requires { typename T::Sampler; }) {
    if (std::string_view(name) == RT_SAMPLE_EXTENSION)
      return task_extension<T, typename T::Sampler>();
  }
  if constexpr (requires { typename T::Preparer; }) {
    if (std::string_view(name) == RT_PREPARE_EXTENSION)
      return task_extension<T, typename T::Preparer>();
  }
  return contents_extension<T>(name);
}

template <typename T>
rt_plugin describe_model() {
  static const rt_model_api api{
      sizeof(rt_model_api),
      [](const rt_options* options, rt_blueprint* blueprint, void** self) {
        return guard([&] { *self = new T(Options(options), blueprint); });
      },
      [](void* self, const rt_sample* sample, int64_t* tokens, int64_t* term_counts) {
        return guard([&] {
          const T& model = self_as<T>(self);
          const Counts counts = model.count(SampleView(sample));
          if (std::ssize(counts.terms) != model.term_count()) {
            fail("got ", counts.terms.size(), " counts for ", model.term_count(), " loss terms");
          }
          *tokens = counts.tokens;
          std::copy(counts.terms.begin(), counts.terms.end(), term_counts);
        });
      },
      [](void* self, int32_t unit, rt_pass* pass) {
        return guard([&] { self_as<T>(self).run_unit(unit, Pass(pass)); });
      }};
  rt_plugin plugin = describe_plugin<T>();
  plugin.model = &api;
  plugin.extension = model_extension<T>;
  return plugin;
}

}  // namespace detail
}  // namespace rt

#define RT_MODEL_PLUGIN(Type) RT_DETAIL_PLUGIN(::rt::detail::describe_model<Type>())
