// Implements Jinja's and Python's operations on values.
#pragma once

#include <runtime/kit/tokenizers/text.hpp>

namespace rt::jinja {

using Value = tokenizers::Json;

inline Value undefined() {
  return Value::value_t::discarded;
}

// The noncharacters U+FDD0 to U+FDD7 are marks. They travel with the text that they are in, but a
// template does not see them, so a caller can find its text again in the result.
constexpr size_t kMarkBytes = 3;
size_t find_mark(std::string_view text);
std::string without_marks(std::string_view text);

bool is_true(const Value& value);
std::string as_text(const Value& value);
// Returns the items that a for loop iterates over.
Value items_of(const Value& value);
Value item(const Value& holder, const Value& key);
Value slice(const Value& value, const Value& start, const Value& stop, const Value& step);
Value operate(const std::string& sign, const Value& left, const Value& right);

// `arguments` is an array.
bool passes(const std::string& test, const Value& value, const Value& arguments);
// Applies a filter, or a method of a string or a dictionary.
Value apply(const std::string& name, const Value& value, const Value& arguments);
// Returns how many bytes `apply` would insert, which may be far more than the size of its input.
size_t inserted_bytes(const std::string& name, const Value& value, const Value& arguments);

}  // namespace rt::jinja
