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
  std::function<std::string()> make;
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
  void add_file(const std::string& name, std::string contents);
  // Returns the file's text, which `deriver` supplies on the first request.
  const std::string& derive(const Derivation& wanted);
  // Fills in the defaults, once the model has declared everything.
  void finish(const std::optional<std::string>& from);

  const WeightSource& source_of(int32_t parameter) const {
    return sources[source_numbers_.at(parameter)];
  }
  std::string weights_stem() const;

  // Adds the parameter `added` to every unit that has `parameter`.
  void add_beside(int32_t parameter, int32_t added);
  // Sets the parameter's export name. Without a name, exports omit the parameter.
  void export_as(int32_t parameter, const std::optional<std::string>& name);

  std::deque<rt_parameter> parameters;
  std::deque<WeightSource> sources;
  std::deque<rt_unit> units;
  std::deque<rt_field> fields;
  std::deque<rt_term> terms;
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

  std::map<int32_t, size_t> source_numbers_;  // by parameter
  std::vector<std::shared_ptr<void>> storage_;
  std::map<std::string, std::set<std::string>> names_;  // by kind
};

}  // namespace runtime
