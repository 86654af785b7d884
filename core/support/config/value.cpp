#include "config/value.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "base/escape.h"

namespace runtime {
namespace {

std::string quoted(const std::string& text) {
  std::string out = "\"";
  for (const char letter : to_utf8(text)) {
    if (letter == '"' || letter == '\\') {
      out += {'\\', letter};
    } else if (std::iscntrl(static_cast<unsigned char>(letter)) != 0) {
      out += fmt::format("\\u{:04x}", static_cast<int>(letter));
    } else {
      out += letter;
    }
  }
  return out + '"';
}

}  // namespace

void Value::Table::set(const std::string& name, Value value) {
  if (const auto found = std::ranges::find(names, name); found != names.end()) {
    values[found - names.begin()] = std::move(value);
  } else {
    names.push_back(name);
    values.push_back(std::move(value));
  }
}

bool Value::Table::operator==(const Table&) const = default;
bool Value::operator==(const Value&) const = default;

std::string to_toml_key(const std::string& name) {
  const auto bare = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-'; };
  return !name.empty() && std::ranges::all_of(name, bare) ? name : quoted(name);
}

std::string to_toml(const Value& value) {
  if (const auto* flag = value.get_if<bool>()) return *flag ? "true" : "false";
  if (const auto* integer = value.get_if<int64_t>()) return std::to_string(*integer);
  if (const auto* text = value.get_if<std::string>()) return quoted(*text);
  if (const auto* real = value.get_if<double>()) {
    const std::string digits = fmt::format("{}", *real);
    return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
  }
  std::vector<std::string> items;
  if (const auto* list = value.get_if<Value::List>()) {
    for (const Value& item : *list) items.push_back(to_toml(item));
    return fmt::format("[{}]", fmt::join(items, ", "));
  }
  const auto& table = value.get<Value::Table>();
  for (size_t i = 0; i < table.names.size(); ++i) {
    items.push_back(to_toml_key(table.names[i]) + " = " + to_toml(table.values[i]));
  }
  return fmt::format("{{{}}}", fmt::join(items, ", "));
}

}  // namespace runtime
