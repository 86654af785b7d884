// Declares a plugin's config options, and reads their values.
#pragma once

#include <runtime/host.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

namespace rt {

// For example: Option::integer("layers", "Number of blocks").defaults_to("6").at_least(1)
class Option : public rt_option {
 public:
  static Option boolean(const char* name, const char* help) { return {name, help, RT_OPTION_BOOL}; }
  static Option integer(const char* name, const char* help) { return {name, help, RT_OPTION_INT}; }
  static Option real(const char* name, const char* help) { return {name, help, RT_OPTION_FLOAT}; }
  static Option path(const char* name, const char* help) { return {name, help, RT_OPTION_PATH}; }
  static Option string(const char* name, const char* help) {
    return {name, help, RT_OPTION_STRING};
  }

  Option required() const { return with_flag(RT_OPTION_REQUIRED); }
  Option list() const { return with_flag(RT_OPTION_LIST); }
  Option table() const { return with_flag(RT_OPTION_TABLE); }
  Option or_hub_name() const { return with_flag(RT_OPTION_HUB_NAME); }
  Option or_hub_tokenizer() const { return or_hub_name().with_flag(RT_OPTION_HUB_TOKENIZER); }
#if RT_ABI_MINOR >= 1
  Option keeps_results() const { return with_flag(RT_OPTION_KEEPS_RESULTS); }
  Option training_only() const { return with_flag(RT_OPTION_TRAINING_ONLY); }
#endif
  Option at_least(double x) const {
    return with(&Option::minimum, x).with_flag(RT_OPTION_AT_LEAST);
  }
  Option above(double x) const { return with(&Option::minimum, x).with_flag(RT_OPTION_ABOVE); }
  Option at_most(double x) const { return with(&Option::maximum, x).with_flag(RT_OPTION_AT_MOST); }
  Option below(double x) const { return with(&Option::maximum, x).with_flag(RT_OPTION_BELOW); }
  // Takes TOML text, so a string needs its quotes: "'auto'".
  Option defaults_to(const char* toml) const { return with(&Option::default_value, toml); }
  Option one_of(const char* names) const { return with(&Option::choices, names); }
  Option instead_of(const char* other) const { return with(&Option::alternative, other); }

 private:
  Option(const char* key, const char* description, int32_t kind) : rt_option(sized<rt_option>()) {
    name = key;
    help = description;
    type = kind;
  }
  template <typename T>
  Option with(T rt_option::* member, T value) const {
    Option changed = *this;
    changed.*member = value;
    return changed;
  }
  Option with_flag(uint32_t flag) const { return with(&Option::flags, flags | flag); }
};

namespace detail {

inline void unpack(const rt_value& value, std::string& out) {
  if (value.kind != RT_VALUE_STRING) fail("an option that is not a string was read as one");
  out = value.string;
}

template <typename T>
  requires std::is_arithmetic_v<T>
void unpack(const rt_value& value, T& out) {
  if (value.kind == RT_VALUE_BOOL || value.kind == RT_VALUE_INT) {
    out = static_cast<T>(value.integer);
  } else if (value.kind == RT_VALUE_FLOAT && std::is_floating_point_v<T>) {
    out = static_cast<T>(value.real);
  } else {
    fail("an option was read as a different type than it was declared with");
  }
}

template <typename T>
void unpack(const rt_value& value, std::pair<std::string, T>& out) {
  if (value.kind != RT_VALUE_LIST) fail("an option that is not a table was read as one");
  unpack(value.items[0], out.first);
  unpack(value.items[1], out.second);
}

template <typename T>
void unpack(const rt_value& value, std::vector<T>& out) {
  if (value.kind != RT_VALUE_LIST) fail("an option that is not a list was read as one");
  for (int32_t i = 0; i < value.count; ++i) {
    T item{};
    unpack(value.items[i], item);
    out.push_back(std::move(item));
  }
}

}  // namespace detail

template <typename T>
using Table = std::vector<std::pair<std::string, T>>;

// The plugin's section of the config, already checked against its declarations.
class Options {
 public:
  explicit Options(const rt_options* handle) : handle_(handle) {}

  bool has(const char* name) const {
    rt_value value{};
    check(host().option_get(handle_, name, &value));
    return value.kind != RT_VALUE_NONE;
  }

  template <typename T>
  std::optional<T> find(const char* name) const {
    rt_value value{};
    check(host().option_get(handle_, name, &value));
    if (value.kind == RT_VALUE_NONE) return std::nullopt;
    T result{};
    detail::unpack(value, result);
    return result;
  }

  template <typename T>
  T get(const char* name) const {
    auto value = find<T>(name);
    if (!value) refuse(name, "it must be set");
    return *value;
  }

  // Refuses the option's value. The message names the file and line that it came from.
  template <typename... Parts>
  [[noreturn]] void refuse(const char* name, const Parts&... reason) const {
    raise(host().option_refuse(handle_, name, text(reason...).c_str()));
  }

 private:
  const rt_options* handle_;
};

}  // namespace rt
