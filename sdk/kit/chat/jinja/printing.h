// Prints values as Python's str and json.dumps do.
#pragma once

#include "value.h"

namespace rt::jinja {

void print(const Value& value, Text& out);
Text to_text(const Value& value);

struct JsonStyle {
  bool is_ascii = false, sorts_keys = false;
  std::optional<std::string> indent{};
  std::string after_item = ", ", after_key = ": ";
};

Text to_json(const Value& value, const JsonStyle& style = {});

}  // namespace rt::jinja
