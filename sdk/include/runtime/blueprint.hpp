// A blueprint holds a model's declarations, which datasets and strategies can read.
#pragma once

#include <runtime/host.hpp>

#include <optional>
#include <string>
#include <vector>

namespace rt {

// Returns how many tokens this number of a field's elements adds to a sample's length.
inline int64_t tokens_of(const rt_field& field, int64_t elements) {
  return field.elements_per_token > 0 ? elements / field.elements_per_token : 0;
}

class Blueprint {
 public:
  explicit Blueprint(const rt_blueprint* handle) : handle_(handle) {}

  std::vector<const rt_parameter*> parameters() const { return all(host().blueprint_parameter); }
  std::vector<const rt_unit*> units() const { return all(host().blueprint_unit); }
  std::vector<const rt_field*> fields() const { return all(host().blueprint_field); }

  // Returns null if the model has no field of that name.
  const rt_field* field(std::string_view name) const {
    for (const rt_field* field : fields()) {
      if (field->name == name) return field;
    }
    return nullptr;
  }
  std::optional<std::string> property(const char* name) const {
    const char* value = host().blueprint_property(handle_, name);
    if (value == nullptr) return std::nullopt;
    return value;
  }

  int64_t extra_tokens() const {
    return std::stoll(property(RT_PROPERTY_EXTRA_TOKENS).value_or("0"));
  }

 private:
  template <typename T>
  std::vector<const T*> all(const T* (*at)(const rt_blueprint*, int32_t)) const {
    std::vector<const T*> items;
    while (const T* item = at(handle_, static_cast<int32_t>(items.size()))) items.push_back(item);
    return items;
  }

  const rt_blueprint* handle_;
};

}  // namespace rt
