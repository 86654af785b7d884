#include "model/blueprint.h"

#include <numeric>

#include "base/constants.h"
#include "base/file.h"
#include "plugin/boundary.h"

namespace runtime {
namespace {

constexpr std::array kSegmentNames{"heads", "mlp", "vocab", "experts"};
constexpr int64_t kMaxSumElements = 1 << 24;

void check_segments(const rt_parameter& parameter) {
  std::map<int32_t, int64_t> covered;
  for (const rt_segment& segment : span_of(parameter.segments, parameter.segment_count)) {
    if (segment.dimension < 0 || segment.dimension >= parameter.ndim || segment.name == nullptr ||
        segment.granule < 1 || segment.size < 1 || segment.size % segment.granule != 0) {
      fail(
          "parameter {}: a segment needs a dimension below {}, a name, and a size that is a "
          "multiple of its granule",
          parameter.name, parameter.ndim);
    }
    if (std::ranges::count(kSegmentNames, std::string_view(segment.name)) == 0)
      fail("parameter {}: got a segment named \"{}\", expected one of {}", parameter.name,
           segment.name, fmt::join(kSegmentNames, ", "));
    if (segment.name == std::string_view("experts") &&
        (parameter.segment_count > 1 || segment.dimension != 0 || segment.granule != 1))
      fail(
          "parameter {}: \"experts\" must be its only segment, of dimension 0 and with a granule "
          "of 1",
          parameter.name);
    covered[segment.dimension] += segment.size;
  }
  for (const auto& [dimension, size] : covered) {
    if (size != parameter.shape[dimension]) {
      fail("parameter {}: the segments of dimension {} add up to {}, expected {}", parameter.name,
           dimension, size, parameter.shape[dimension]);
    }
  }
}

void check_export_form(const rt_parameter& parameter) {
  const Shape shape = shape_of(parameter);
  if (is_transposed(parameter) && shape.size() != 2 &&
      (shape.size() != 3 || is_unstacked(parameter))) {
    fail(
        "parameter {}: got RT_PARAMETER_TRANSPOSED with the shape {}, expected a matrix, or a "
        "stack of them that is exported whole",
        parameter.name, shape);
  }
  if ((parameter.flags & RT_PARAMETER_SCALAR) != 0 && shape != Shape{1}) {
    fail("parameter {}: got RT_PARAMETER_SCALAR with the shape {}, expected [1]", parameter.name,
         shape);
  }
  if (is_unstacked(parameter) && !can_unstack(shape, parameter.export_name_count)) {
    fail(
        "parameter {}: got RT_PARAMETER_UNSTACKED with the shape {} and {} export names, expected "
        "a stack of matrices whose rows the names share evenly",
        parameter.name, shape, parameter.export_name_count);
  }
}

void check_metric(const auto& metric) {
  check_flags(metric.flags, RT_METRIC_LOWER_IS_BETTER, fmt::format("metric {}", metric.name));
  if (metric.compute == nullptr) fail("metric {}: it needs the function `compute`", metric.name);
}

void check_file_name(const std::string& name, const char* kind = "export") {
  if (name.empty() || name.starts_with('.') || fs::path(name).has_parent_path()) {
    fail("{} file \"{}\": expected a plain file name", kind, name);
  }
}

}  // namespace

template <typename T>
T* Blueprint::keep(const T* items, int64_t count) {
  const std::span<const T> given = span_of(items, count);
  const auto copy = std::make_shared<std::vector<T>>(given.begin(), given.end());
  storage_.push_back(copy);
  return copy->data();
}

const char* Blueprint::keep(const char* text) {
  return text != nullptr ? keep(text, static_cast<int64_t>(std::strlen(text)) + 1) : nullptr;
}

const char* const* Blueprint::keep_all(const char* const* texts, int32_t count) {
  const char** copies = keep(texts, count);
  for (const char*& text : span_of(copies, count))
    text = keep(required_text(text, "a name").c_str());
  return copies;
}

const char* Blueprint::keep_name(const char* name, const char* kind) {
  if (!names_[kind].insert(required_text(name, "a name")).second) {
    fail("{} {} is declared twice", kind, name);
  }
  return keep(name);
}

void Blueprint::add(rt_parameter parameter) {
  parameter.name = keep_name(parameter.name, "parameter");
  check_flags(parameter.flags, RT_PARAMETER_UNQUANTISED,
              fmt::format("parameter {}", parameter.name));
  parameter.shape = keep(parameter.shape, parameter.ndim);
  const Shape shape = shape_of(parameter);
  if (shape.empty() || std::ranges::min(shape) < 1) {
    fail("parameter {}: got the shape {}, expected one or more positive sizes", parameter.name,
         shape);
  }
  check_export_form(parameter);
  if (parameter.init < RT_INIT_CONSTANT || parameter.init > RT_INIT_COPY) {
    fail("parameter {}: unknown initialiser {}", parameter.name, parameter.init);
  }
  if (parameter.init == RT_INIT_COPY &&
      (parameter.original < 0 || parameter.original >= std::ssize(parameters) ||
       shape_of(parameters[parameter.original]) != shape)) {
    fail("parameter {}: it must copy an earlier parameter of the shape {}", parameter.name, shape);
  }
  check_segments(parameter);
  parameter.values =
      parameter.init == RT_INIT_VALUES ? keep(parameter.values, element_count(shape)) : nullptr;
  rt_segment* segments = keep(parameter.segments, parameter.segment_count);
  for (rt_segment& segment : span_of(segments, parameter.segment_count)) {
    segment.name = keep(segment.name);
  }
  parameter.segments = segments;
  parameter.export_names = keep_all(parameter.export_names, parameter.export_name_count);
  parameter.loaded_name = keep(parameter.loaded_name);
  parameters.push_back(parameter);
}

void Blueprint::add(rt_source source) {
  const char* name = keep_name(source.name, "source");
  for (const int32_t index : span_of(source.parameters, source.parameter_count)) {
    if (index < 0 || index >= std::ssize(parameters) ||
        !source_numbers_.emplace(index, sources.size()).second) {
      fail("source {}: parameter {} is undeclared, or has two sources", name, index);
    }
  }
  sources.push_back({name, required_text(source.key, "a key")});
  if (source.path != nullptr) sources.back().path = source.path;
}

void Blueprint::add(rt_unit unit) {
  unit.name = keep_name(unit.name, "unit");
  check_flags(unit.flags, RT_UNIT_BLOCK, fmt::format("unit {}", unit.name));
  unit.parameters = keep(unit.parameters, unit.parameter_count);
  unit.reads = keep_all(unit.reads, unit.read_count);
  unit.writes = keep_all(unit.writes, unit.write_count);
  std::set<int32_t> seen;
  for (const int32_t index : parameters_of(unit)) {
    if (index < 0 || index >= std::ssize(parameters) || !seen.insert(index).second) {
      fail("unit {}: parameter {} is undeclared, or listed twice", unit.name, index);
    }
  }
  std::set<std::string>& written = names_["carry key"];
  for (const char* key : reads_of(unit)) {
    if (!written.contains(key))
      fail("unit {} reads {}, which no earlier unit writes", unit.name, key);
  }
  written.insert(writes_of(unit).begin(), writes_of(unit).end());
  units.push_back(unit);
}

void Blueprint::add(rt_field field) {
  field.name = keep_name(field.name, "field");
  check_flags(field.flags, RT_FIELD_ALTERNATIVE, fmt::format("field {}", field.name));
  if ((field.dtype != RT_INT64 && field.dtype != RT_FLOAT32) || field.ndim < 1) {
    fail("field {}: expected RT_INT64 or RT_FLOAT32, and at least one dimension", field.name);
  }
  rt_dimension* dimensions = keep(field.dimensions, field.ndim);
  for (rt_dimension& dimension : span_of(dimensions, field.ndim)) {
    dimension.name = keep(dimension.name);
  }
  field.dimensions = dimensions;
  fields.push_back(field);
}

void Blueprint::add(rt_term term) {
  term.name = keep_name(term.name, "loss term");
  check_flags(term.flags, RT_TERM_CROSS_ENTROPY, fmt::format("loss term {}", term.name));
  terms.push_back(term);
}

void Blueprint::add(rt_sum sum) {
  sum.name = keep_name(sum.name, "sum");
  if (sum.size < 1 || sum.size > kMaxSumElements)
    fail("sum {}: got the size {}, expected 1 to {}", sum.name, sum.size, kMaxSumElements);
  sums.push_back(sum);
  sum_starts_.push_back(sum_starts_.back() + sum.size);
}

void Blueprint::add(rt_metric metric) {
  metric.name = keep_name(metric.name, "metric");
  check_metric(metric);
  metrics.push_back(metric);
}

void Blueprint::add(rt_row_metric metric) {
  metric.name = keep_name(metric.name, "metric");
  check_metric(metric);
  if (metric.width < 1)
    fail("metric {}: got the width {}, expected at least 1", metric.name, metric.width);
  row_metrics.push_back(metric);
}

void Blueprint::add(rt_state state) {
  if (state.parameter < 0 || state.parameter >= std::ssize(parameters) || state.sum < 0 ||
      state.sum >= std::ssize(sums) || state.update == nullptr)
    fail("a state needs a declared parameter, a declared sum, and the function `update`");
  const rt_parameter& parameter = parameters[state.parameter];
  if ((parameter.flags & RT_PARAMETER_FLOAT32) == 0 || parameter.segment_count > 0)
    fail("state {}: expected a parameter with RT_PARAMETER_FLOAT32, and without segments",
         parameter.name);
  if (!states.emplace(state.parameter, state).second)
    fail("state {} is declared twice", parameter.name);
}

int64_t Blueprint::common_experts() const {
  int64_t common = 0;
  for (const rt_parameter& parameter : parameters) {
    if (has_experts(parameter)) common = std::gcd(common, parameter.shape[0]);
  }
  return common;
}

void Blueprint::add_file(const std::string& name, std::string contents) {
  check_file_name(name);
  files[name] = std::move(contents);
}

const std::string& Blueprint::derive(const Derivation& wanted) {
  if (!deriver) fail("derived file {}: it can only be requested during create", wanted.name);
  check_file_name(wanted.name, "derived");
  if (!derived_files.contains(wanted.name))
    derived_files.emplace(wanted.name, DerivedFile{wanted.key, deriver(wanted)});
  const DerivedFile& file = derived_files.at(wanted.name);
  if (file.key != wanted.key)
    fail("derived file {} is requested with two keys; give each its own name", wanted.name);
  return file.text;
}

void Blueprint::finish(const std::optional<std::string>& from) {
  deriver = nullptr;
  std::vector<int32_t> rest;
  for (int32_t index = 0; index < std::ssize(parameters); ++index) {
    if (!source_numbers_.contains(index)) rest.push_back(index);
  }
  if (!rest.empty()) {
    add(rt_source{sizeof(rt_source), "model", "from", from ? from->c_str() : nullptr, rest.data(),
                  static_cast<int32_t>(rest.size())});
  }
  if (!fields.empty() &&
      std::ranges::count(fields, 0, &rt_field::elements_per_token) == std::ssize(fields))
    fields[0].elements_per_token = 1;
  check_file_name(weights_stem());
}

void Blueprint::add_beside(int32_t parameter, int32_t added) {
  for (rt_unit& unit : units) {
    std::vector<int32_t> all(parameters_of(unit).begin(), parameters_of(unit).end());
    if (std::ranges::count(all, parameter) == 0) continue;
    all.push_back(added);
    unit.parameters = keep(all.data(), ++unit.parameter_count);
  }
}

void Blueprint::move_to_last_source(int32_t parameter) {
  former_sources_[parameter] = std::exchange(source_numbers_.at(parameter), sources.size() - 1);
}

std::vector<int32_t> Blueprint::moved_from(const WeightSource& source) const {
  std::vector<int32_t> moved;
  for (const auto& [parameter, number] : former_sources_) {
    if (&sources[number] == &source) moved.push_back(parameter);
  }
  return moved;
}

void Blueprint::export_as(int32_t index, const std::optional<std::string>& name) {
  rt_parameter& parameter = parameters.at(index);
  if (!name) {
    parameter.flags |= RT_PARAMETER_PRIVATE;
    return;
  }
  published_.emplace(index, parameter);
  // PEFT stores a stack of experts as transformers holds it in memory.
  if (parameter.ndim == 3) parameter.flags &= ~(RT_PARAMETER_UNSTACKED | RT_PARAMETER_TRANSPOSED);
  const char* text = name->c_str();
  parameter.export_names = keep_all(&text, parameter.export_name_count = 1);
}

std::string Blueprint::weights_stem() const {
  const auto stem = properties.find(RT_PROPERTY_WEIGHTS_STEM);
  return stem != properties.end() ? stem->second : "model";
}

}  // namespace runtime
