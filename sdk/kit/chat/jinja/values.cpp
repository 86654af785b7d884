#include "values.h"

#include <set>

namespace rt::jinja {
namespace {

constexpr std::string_view kMarkPrefix = "\xEF\xB7";

[[noreturn]] void unsupported(const std::string& what, const Value& value) {
  rt::refuse(what, " is not supported on ",
             value.is_discarded() ? "an undefined value" : value.type_name());
}

std::string seen(const Value& value) {
  return without_marks(as_text(value));
}

// Each mark is attached to the character before it, or else to the first character.
std::vector<std::string> marked_characters(std::string_view text) {
  std::vector<std::string> all;
  std::string leading;
  for (const std::string& one : tokenizers::characters(text)) {
    if (find_mark(one) != 0) {
      all.push_back(std::exchange(leading, "") + one);
    } else {
      (all.empty() ? leading : all.back()) += one;
    }
  }
  return all;
}

bool is_equal(const Value& left, const Value& right) {
  if (left.is_string() && right.is_string()) return seen(left) == seen(right);
  if (left.is_discarded() && right.is_discarded()) return true;
  if (left.is_boolean()) return is_equal(left.get<bool>() ? 1 : 0, right);
  return right.is_boolean() ? is_equal(right, left) : left == right;
}

bool contains(const Value& holder, const Value& part) {
  if (holder.is_string()) return seen(holder).find(seen(part)) != std::string::npos;
  return std::ranges::any_of(items_of(holder),
                             [&](const Value& one) { return is_equal(one, part); });
}

Value on_integers(const std::string& sign, int64_t a, int64_t b) {
  if (std::max(std::abs(a), std::abs(b)) > INT32_MAX) rt::refuse("a number is too large");
  if (sign == "+" || sign == "-") return sign == "+" ? a + b : a - b;
  if (sign == "*") return a * b;
  if (b == 0) rt::refuse("it divides by zero");
  const int64_t remainder = (a % b + b) % b;
  return sign == "%" ? remainder : (a - remainder) / b;
}

// Only ASCII is supported, since templates use these filters on role names.
std::string recased(std::string text, const std::string& name) {
  if (std::ranges::any_of(without_marks(text), [](unsigned char byte) { return byte > 0x7F; }))
    rt::refuse(name, " is supported only on ASCII text");
  bool follows_letter = false, is_first = true;
  for (char& letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte > 0x7F) continue;
    const bool is_upper = name == "upper" || (name == "title" && !follows_letter) ||
                          (name == "capitalize" && is_first);
    is_first = false;
    letter = static_cast<char>(is_upper ? std::toupper(byte) : std::tolower(byte));
    follows_letter = std::isalpha(byte) != 0;
  }
  return text;
}

// Strips white space, or the characters of the single argument. Marks are kept.
std::string stripped(std::string_view text, const Value& arguments, bool at_start, bool at_end) {
  const std::vector<std::string> listed = tokenizers::characters(
      arguments.empty() ? "\x1C\x1D\x1E\x1F"
                        : arguments[0].get<std::string>());  // Python also treats these as spaces
  const std::set<std::string> unwanted(listed.begin(), listed.end());
  const auto strip = [&](auto one, const auto& end) {
    for (; one != end; ++one) {
      if (find_mark(*one) == 0) continue;
      if (!unwanted.contains(*one) && !(arguments.empty() && tokenizers::trim(*one).empty())) break;
      one->clear();
    }
  };
  std::vector<std::string> all = tokenizers::characters(text);
  if (at_start) strip(all.begin(), all.end());
  std::erase(all, "");
  if (at_end) strip(all.rbegin(), all.rend());
  std::string kept;
  for (const std::string& one : all) kept += one;
  return kept;
}

Value on_text(const std::string& name, const std::string& text, const Value& arguments) {
  const auto argument = [&](size_t i) { return arguments.at(i).get<std::string>(); };
  if (name == "trim" || name == "strip" || name == "lstrip" || name == "rstrip")
    return stripped(text, arguments, name != "rstrip", name != "lstrip");
  if (name == "upper" || name == "lower" || name == "title" || name == "capitalize")
    return recased(text, name);
  if (name == "startswith" && arguments.size() == 1)
    return without_marks(text).starts_with(without_marks(argument(0)));
  if (name == "endswith" && arguments.size() == 1)
    return without_marks(text).ends_with(without_marks(argument(0)));
  if (name == "replace" && arguments.size() == 2 && !argument(0).empty())
    return tokenizers::replace_all(text, argument(0), argument(1));
  unsupported(name, text);
}

}  // namespace

size_t find_mark(std::string_view text) {
  for (size_t at = 0; (at = text.find(kMarkPrefix, at)) != std::string_view::npos; ++at) {
    if (at + 2 < text.size() && (text[at + 2] & 0xF8) == 0x90) return at;
  }
  return std::string_view::npos;
}

std::string without_marks(std::string_view text) {
  std::string kept;
  for (size_t at = 0; (at = find_mark(text)) != std::string_view::npos;) {
    kept += text.substr(0, at);
    text.remove_prefix(at + kMarkBytes);
  }
  return kept.append(text);
}

bool is_true(const Value& value) {
  if (value.is_string()) return !seen(value).empty();
  return !value.is_discarded() && !value.empty() && !is_equal(value, 0);
}

std::string as_text(const Value& value) {
  if (value.is_string()) return value;
  if (value.is_discarded()) return "";
  if (value.is_null()) return "None";
  if (value.is_boolean()) return value.get<bool>() ? "True" : "False";
  if (!value.is_number_integer()) unsupported("printing", value);
  return value.dump();
}

Value items_of(const Value& value) {
  if (value.is_array()) return value;
  if (value.is_string()) return marked_characters(as_text(value));
  Value keys = Value::array();
  if (value.is_discarded()) return keys;
  if (!value.is_object()) unsupported("a loop", value);
  for (const auto& entry : value.items()) keys.push_back(entry.key());
  return keys;
}

Value item(const Value& holder, const Value& key) {
  if (holder.is_discarded()) unsupported(rt::text("looking up ", key), holder);
  if (holder.is_object() && key.is_string())
    return holder.contains(key) ? holder.at(as_text(key)) : undefined();
  if (!key.is_number_integer() || !(holder.is_array() || holder.is_string())) return undefined();
  const Value items = items_of(holder);
  const int64_t index = key.get<int64_t>() + (key < 0 ? std::ssize(items) : 0);
  return index >= 0 && index < std::ssize(items) ? items[index] : undefined();
}

Value slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  const Value items = items_of(value);
  const int64_t count = std::ssize(items), stride = step.is_null() ? 1 : step.get<int64_t>();
  if (stride == 0) rt::refuse("a slice has a step of 0");
  const int64_t low = stride > 0 ? 0 : -1, high = low + count;
  const auto bound = [&](const Value& given, int64_t absent) {
    return given.is_null() ? absent
                           : std::clamp(given.get<int64_t>() + (given < 0 ? count : 0), low, high);
  };
  Value taken = Value::array();
  const int64_t end = bound(stop, stride > 0 ? high : low);
  for (int64_t i = bound(start, stride > 0 ? low : high); stride > 0 ? i < end : i > end;
       i += stride)
    taken.push_back(items[i]);
  return value.is_string() ? apply("join", taken, Value::array()) : taken;
}

Value operate(const std::string& sign, const Value& left, const Value& right) {
  if (sign == "==" || sign == "!=") return is_equal(left, right) == (sign == "==");
  if (sign == "in") return contains(right, left);
  if (sign == "~" || (sign == "+" && left.is_string() && right.is_string()))
    return as_text(left) + as_text(right);
  if (sign == "+" && left.is_array() && right.is_array()) {
    Value both = left;
    both.insert(both.end(), right.begin(), right.end());
    return both;
  }
  if (!left.is_number_integer() || !right.is_number_integer())
    unsupported(sign, left.is_string() ? right : left);
  if (sign[0] == '<' || sign[0] == '>')
    return left == right ? sign.ends_with('=') : (left < right) == (sign[0] == '<');
  return on_integers(sign, left, right);
}

bool passes(const std::string& test, const Value& value, const Value& arguments) {
  if (test == "defined" || test == "undefined")
    return value.is_discarded() == (test == "undefined");
  if (test == "true" || test == "false") return value == (test == "true");
  if (test == "none") return value.is_null();
  if (test == "string") return value.is_string();
  if (test == "mapping") return value.is_object();
  if (test == "iterable" || test == "sequence")
    return value.is_string() || value.is_structured() || value.is_discarded();
  if (test == "equalto" || test == "eq" || test == "==") return is_equal(value, arguments.at(0));
  unsupported("the test " + test, value);
}

size_t inserted_bytes(const std::string& name, const Value& value, const Value& arguments) {
  if (name == "join") return items_of(value).size() * as_text(item(arguments, 0)).size();
  if (name != "replace") return 0;
  const std::string text = as_text(value), old = as_text(item(arguments, 0));
  const size_t removed = text.size() - tokenizers::replace_all(text, old, "").size();
  return old.empty() ? 0 : removed / old.size() * as_text(item(arguments, 1)).size();
}

Value apply(const std::string& name, const Value& value, const Value& arguments) {
  if (name == "default")
    return value.is_discarded() || (is_true(item(arguments, 1)) && !is_true(value))
               ? arguments.at(0)
               : value;
  if (name == "get" && value.is_object())
    return value.contains(arguments.at(0)) ? item(value, arguments[0])
           : arguments.size() > 1          ? arguments[1]
                                           : Value();
  if (name == "string" || name == "safe") return as_text(value);
  if (name == "length" || name == "count") return items_of(value).size();
  if (name == "list") return items_of(value);
  if (name == "first" || name == "last") return item(items_of(value), name == "first" ? 0 : -1);
  if (name == "join") {
    std::string text, gap;
    for (const Value& one : items_of(value))
      text += std::exchange(gap, as_text(item(arguments, 0))) + as_text(one);
    return text;
  }
  if (name == "selectattr" || name == "rejectattr") {
    const Value further = slice(arguments, 2, {}, {});
    Value kept = Value::array();
    for (const Value& one : items_of(value)) {
      const Value attribute = item(one, arguments.at(0));
      const bool fits =
          arguments.size() > 1 ? passes(arguments[1], attribute, further) : is_true(attribute);
      if (fits == (name == "selectattr")) kept.push_back(one);
    }
    return kept;
  }
  if (!value.is_string()) unsupported(name, value);
  return on_text(name, value, arguments);
}

}  // namespace rt::jinja
