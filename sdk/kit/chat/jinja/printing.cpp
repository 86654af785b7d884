#include "printing.h"

#include <charconv>
#include <cmath>
#include <iomanip>

#include "operators.h"

namespace rt::jinja {
namespace {

// Python prints the fewest digits that read back as the same number.
std::string float_text(double number) {
  const double size = std::abs(number);
  const bool is_fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 32> digits{};
  const auto written =
      std::to_chars(digits.begin(), digits.end(), number,
                    is_fixed ? std::chars_format::fixed : std::chars_format::scientific);
  const std::string text(digits.begin(), written.ptr);
  return is_fixed && text.find('.') == std::string::npos ? text + ".0" : text;
}

uint32_t code_point(std::string_view character) {
  uint32_t code = static_cast<unsigned char>(character[0]);
  if (character.size() > 1) code &= 0xFFU >> (character.size() + 1);
  for (const char byte : character.substr(1)) code = code << 6 | (byte & 0x3F);
  return code;
}

std::string hex_escape(char letter, int digits, uint32_t code) {
  Budget::step(8);
  return rt::text('\\', letter, std::hex, std::setfill('0'), std::setw(digits), code);
}

// `escape` returns a character's replacement, or an empty string to keep it.
template <typename Escape>
void print_quoted(const Text& text, std::string_view quote, Text& out, const Escape& escape) {
  const Text inside = text.mapped([&](std::string_view piece) {
    std::string result;
    for (size_t at = 0; at < piece.size();) {
      const std::string_view character = piece.substr(at, character_size(piece, at));
      at += character.size();
      const size_t common = std::string_view("\n\r\t").find(character[0]);
      if (common != std::string_view::npos) {
        result += {'\\', "nrt"[common]};
      } else if (character == quote || character == "\\") {
        result += {'\\', character[0]};
      } else {
        const std::string escaped = escape(character);
        result += escaped.empty() ? character : escaped;
      }
    }
    return result;
  });
  out.append(quote).append(inside).append(quote);
}

void print_python_string(const Text& text, Text& out) {
  static const tokenizers::Regex unprintable(R"([\p{C}\p{Z}])");
  const bool has_only_single =
      text.find("'") != std::string::npos && text.find("\"") == std::string::npos;
  print_quoted(text, has_only_single ? "\"" : "'", out, [](std::string_view character) {
    const uint32_t code = code_point(character);
    if (code >= ' ' && code < 0x7F) return std::string();
    Budget::step(4);
    if (unprintable.matches(character).empty()) return std::string();
    if (code <= 0xFF) return hex_escape('x', 2, code);
    return code <= 0xFFFF ? hex_escape('u', 4, code) : hex_escape('U', 8, code);
  });
}

void print_json_string(const Text& text, bool is_ascii, Text& out) {
  print_quoted(text, "\"", out, [&](std::string_view character) -> std::string {
    const uint32_t code = code_point(character);
    if (code == '\b' || code == '\f') return code == '\b' ? "\\b" : "\\f";
    if (code >= ' ' && (code < 0x7F || !is_ascii)) return "";
    if (code <= 0xFFFF) return hex_escape('u', 4, code);
    return hex_escape('u', 4, 0xD7C0 + (code >> 10)) + hex_escape('u', 4, 0xDC00 + (code & 0x3FF));
  });
}

void print_repr(const Value& value, Text& out) {
  if (!value.is_text()) return print(value.is_undefined() ? "Undefined" : value, out);
  print_python_string(value.text(), out.append(value.is_markup() ? "Markup(" : ""));
  if (value.is_markup()) out.append(")");
}

void print_json(const Value& value, const JsonStyle& style, int depth, Text& out);

void print_json_items(const Value& value, const JsonStyle& style, int depth, Text& out) {
  const auto break_line = [&](int level) {
    if (!style.indent) return;
    out.append("\n");
    for (int i = 0; i < level; ++i) out.append(*style.indent);
  };
  Dict entries = value.is_dict() ? value.dict() : Dict();
  if (style.sorts_keys) std::ranges::stable_sort(entries, is_less, &Dict::value_type::first);
  const size_t count = value.is_dict() ? entries.size() : value.list().size();
  out.append(value.is_dict() ? "{" : "[");
  for (size_t i = 0; i < count; ++i) {
    if (i > 0) out.append(style.after_item);
    break_line(depth + 1);
    if (value.is_dict()) {
      const Value& key = entries[i].first;
      print_json_string(key.is_text() ? key.text() : to_json(key), style.is_ascii, out);
      out.append(style.after_key);
    }
    print_json(value.is_dict() ? entries[i].second : value.list()[i], style, depth + 1, out);
  }
  if (count > 0) break_line(depth);
  out.append(value.is_dict() ? "}" : "]");
}

void print_json(const Value& value, const JsonStyle& style, int depth, Text& out) {
  Budget::step();
  if (value.is_undefined()) rt::refuse("tojson got an undefined value");
  if (value.sequence() == Value::kGenerator) rt::refuse("tojson got a generator, expected a list");
  if (value.is_text()) return print_json_string(value.text(), style.is_ascii, out);
  if (value.is_list() || value.is_dict()) return print_json_items(value, style, depth, out);
  if (value.is_boolean()) return print(value.is_true() ? "true" : "false", out);
  print(value.is_none() ? "null" : value, out);
}

}  // namespace

void print(const Value& value, Text& out) {
  Budget::step();
  std::string_view gap;
  if (value.is_text()) {
    out.append(value.text());
  } else if (value.is_list() && value.sequence() != Value::kGenerator) {
    const bool is_tuple = value.sequence() == Value::kTuple;
    out.append(is_tuple ? "(" : "[");
    for (const Value& item : value.list()) print_repr(item, out.append(std::exchange(gap, ", ")));
    if (is_tuple && value.list().size() == 1) out.append(",");
    out.append(is_tuple ? ")" : "]");
  } else if (value.is_dict()) {
    out.append("{");
    for (const auto& [key, item] : value.dict()) {
      print_repr(key, out.append(std::exchange(gap, ", ")));
      print_repr(item, out.append(": "));
    }
    out.append("}");
  } else if (value.is_none()) {
    out.append("None");
  } else if (value.is_boolean()) {
    out.append(value.is_true() ? "True" : "False");
  } else if (value.is_number()) {
    out.append(value.is_float() ? float_text(value.number()) : std::to_string(value.integer()));
  } else if (value.as_huge() != nullptr) {
    out.append(std::to_string(*value.as_huge()));
  } else if (!value.is_undefined()) {
    rt::refuse("printing ", value.is_list() ? "a generator" : value.type_name(),
               " is not supported");
  }
}

Text to_text(const Value& value) {
  Text out;
  print(value, out);
  return out;
}

Text to_json(const Value& value, const JsonStyle& style) {
  Text out;
  print_json(value, style, 0, out);
  return out;
}

}  // namespace rt::jinja
