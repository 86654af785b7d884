// A Blueprint holds the host's copies of everything that a model declares.
#pragma once

#include <runtime/abi.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/handle.h"
#include "base/shape.h"

namespace runtime {

inline Shape shape_of(const rt_parameter& parameter) {
  return {parameter.shape, parameter.shape + parameter.ndim};
}
inline bool is_transposed(const rt_parameter& parameter) {
  return (parameter.flags & RT_PARAMETER_TRANSPOSED) != 0;
}
inline bool is_unstacked(const rt_parameter& parameter) {
  return (parameter.flags & RT_PARAMETER_UNSTACKED) != 0;
}
inline bool has_experts(const rt_parameter& parameter) {
  return parameter.segment_count > 0 && std::string_view(parameter.segments[0].name) == "experts";
}
// Returns the shape of each of the `count` matrices that exports cut a stack into.
inline Shape part_shape(const Shape& stack, int64_t count) {
  return {stack[1] / (count / stack[0]), stack[2]};
}
// Returns whether exports can cut a tensor of this shape into `count` matrices.
inline bool can_unstack(const Shape& stack, int64_t count) {
  return stack.size() == 3 && count > 0 && stack[0] > 0 && count % stack[0] == 0 &&
         stack[1] % (count / stack[0]) == 0;
}
inline std::span<const int32_t> parameters_of(const rt_unit& unit) {
  return {unit.parameters, static_cast<size_t>(unit.parameter_count)};
}
inline std::span<const char* const> reads_of(const rt_unit& unit) {
  return {unit.reads, static_cast<size_t>(unit.read_count)};
}
inline std::span<const char* const> writes_of(const rt_unit& unit) {
  return {unit.writes, static_cast<size_t>(unit.write_count)};
}

// Names the files that a group of parameters is loaded from; see rt_source.
struct WeightSource {
  std::string name, key;
  std::optional<std::string> path;
};

// A model's request for a derived file; see rt_derived_extension.
struct Derivation {
  std::string name, key;
  std::function<std::string()> make;  // If it is empty, the file is the data's property `key`.
};
// Returns the text of the requested file.
using Deriver = std::function<std::string(const Derivation&)>;

struct DerivedFile {
  std::string key, text;
};

class Blueprint : public rt_blueprint {
 public:
  // Each overload checks the declaration, and copies what it points to.
  void add(rt_parameter parameter);
  void add(rt_source source);
  void add(rt_unit unit);
  void add(rt_field field);
  void add(rt_term term);
  void add(rt_sum sum);
  void add(rt_metric metric);
  void add(rt_row_metric metric);
  void add(rt_state state);
  void add_file(const std::string& name, std::string contents);
  // Returns the file's text, which `deriver` supplies on the first request.
  const std::string& derive(const Derivation& wanted);
  // Fills in the defaults, once the model has declared everything.
  void finish(const std::optional<std::string>& from);

  const WeightSource& source_of(int32_t parameter) const {
    return sources[source_numbers_.at(parameter)];
  }
  std::string weights_stem() const;
  bool is_state(int32_t parameter) const { return states.contains(parameter); }
  // Returns the greatest common divisor of the layers' numbers of experts, or 0 if there are none.
  int64_t common_experts() const;
  // A step's totals are each loss term's sum, and then the elements of each of `sums`. This returns
  // where a sum starts among them, or for the number of sums, where they end.
  int64_t start_of_sum(size_t sum) const { return std::ssize(terms) + sum_starts_.at(sum); }
  int64_t total_count() const { return start_of_sum(sums.size()); }

  // Adds the parameter `added` to every unit that has `parameter`.
  void add_beside(int32_t parameter, int32_t added);
  // Makes the parameter load from the newest source, in place of its own.
  void move_to_last_source(int32_t parameter);
  // Returns the parameters that were moved away from that source.
  std::vector<int32_t> moved_from(const WeightSource& source) const;
  // Sets the parameter's export name. Without a name, exports omit the parameter.
  void export_as(int32_t parameter, const std::optional<std::string>& name);
  // Returns the parameter as it was before that, which is how published files hold it.
  const rt_parameter& as_published(int32_t parameter) const {
    return published_.contains(parameter) ? published_.at(parameter) : parameters.at(parameter);
  }

  std::deque<rt_parameter> parameters;
  std::deque<WeightSource> sources;
  std::deque<rt_unit> units;
  std::deque<rt_field> fields;
  std::deque<rt_term> terms;
  std::deque<rt_sum> sums;
  std::deque<rt_metric> metrics;
  std::deque<rt_row_metric> row_metrics;
  std::map<int32_t, rt_state> states;  // by parameter
  std::map<std::string, std::string> properties;
  std::map<std::string, std::string> files;
  std::map<std::string, DerivedFile> derived_files;
  Deriver deriver;  // set only while the model is being created

 private:
  template <typename T>
  T* keep(const T* items, int64_t count);
  const char* keep(const char* text);
  const char* const* keep_all(const char* const* texts, int32_t count);
  const char* keep_name(const char* name, const char* kind);

  std::map<int32_t, size_t> source_numbers_, former_sources_;  // by parameter
  std::map<int32_t, rt_parameter> published_;
  std::vector<int64_t> sum_starts_{0};
  std::vector<std::shared_ptr<void>> storage_;
  std::map<std::string, std::set<std::string>> names_;  // by kind
};

}  // namespace runtime
