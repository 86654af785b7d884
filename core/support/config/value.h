#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace runtime {

// A TOML value.
struct Value {
  using List = std::vector<Value>;
  struct Table {
    std::vector<std::string> names;
    std::vector<Value> values;

    void set(const std::string& name, Value value);
    bool operator==(const Table&) const;
  };

  std::variant<bool, int64_t, double, std::string, List, Table> held;

  template <typename T>
  const T* get_if() const {
    return std::get_if<T>(&held);
  }
  template <typename T>
  const T& get() const {
    return std::get<T>(held);
  }
  bool operator==(const Value&) const;
};

std::string to_toml(const Value& value);

// Returns the key, quoted if TOML requires it.
std::string to_toml_key(const std::string& name);

}  // namespace runtime
