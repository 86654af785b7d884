#include "operators.h"

#include <cmath>

#include "printing.h"

namespace rt::jinja {
namespace {

// Returns where each character starts, and then the text's size.
std::vector<size_t> character_starts(const std::string& text) {
  Budget::spend(text.size() * sizeof(size_t));
  std::vector<size_t> starts;
  for (size_t at = 0; at < text.size(); at += character_size(text, at)) starts.push_back(at);
  starts.push_back(text.size());
  return starts;
}

bool contains(const Value& holder, const Value& part) {
  if (holder.is_text()) return holder.text().find(part.string()) != std::string::npos;
  if (holder.is_dict()) return find(holder.dict(), part) != nullptr;
  const Value items = items_of(holder);
  return std::ranges::any_of(items.list(), [&](const Value& one) { return is_equal(one, part); });
}

Value on_integers(std::string_view sign, int64_t a, int64_t b) {
  int64_t result = 0;
  bool overflows = a == INT64_MIN;
  if (sign == "+") {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (sign == "-") {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (sign == "*") {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (!overflows) {
    // Python rounds a quotient down, and C++ towards zero.
    const int64_t excess = a % b != 0 && (a < 0) != (b < 0) ? 1 : 0;
    result = sign == "%" ? a % b + excess * b : a / b - excess;
  }
  if (overflows) rt::refuse("a number is too large");
  return result;
}

Value on_floats(std::string_view sign, double a, double b) {
  if (sign == "//" || sign == "%") rt::refuse(sign, " is not supported on floats");
  const double result = sign == "/" ? a / b : sign == "*" ? a * b : a + (sign == "+" ? b : -b);
  if (!std::isfinite(result)) rt::refuse("a number is too large");
  return result;
}

void extend(List& items, const List& more) {
  Budget::step();
  Budget::check_room((items.size() + more.size()) * sizeof(Value));
  items.insert(items.end(), more.begin(), more.end());
}

Text as_html(const Value& value) {
  if (value.is_markup()) return value.text();
  return value.text().mapped([](std::string_view piece) {
    constexpr std::array kEntities{"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    std::string escaped;
    for (const char byte : piece) {
      const size_t entity = std::string_view("&<>'\"").find(byte);
      escaped += entity != std::string_view::npos ? kEntities[entity] : std::string_view(&byte, 1);
    }
    return escaped;
  });
}

Value repeated(const Value& value, int64_t count) {
  Text text;
  List items;
  for (; count > 0; --count) value.is_text() ? print(value, text) : extend(items, value.list());
  return value.is_text() ? Value(std::move(text)) : Value(std::move(items), value.sequence());
}

}  // namespace

Value items_of(const Value& value) {
  if (value.is_list()) return value;
  List items;
  if (value.is_text()) {
    const std::vector<size_t> starts = character_starts(value.string());
    for (size_t i = 1; i < starts.size(); ++i)
      items.emplace_back(value.text().slice(starts[i - 1], starts[i]));
  } else if (value.is_dict()) {
    for (const auto& entry : value.dict()) items.push_back(entry.first);
  } else if (!value.is_undefined()) {
    rt::refuse("it iterates over ", value.type_name());
  }
  return items;
}

Value item(const Value& holder, const Value& key) {
  if (holder.is_undefined())
    rt::refuse("it looks up ", tokenizers::to_valid_utf8(to_text(key).bytes().substr(0, 40)),
               " in an undefined value");
  if (holder.is_dict()) {
    const Value* found = find(holder.dict(), key);
    return found != nullptr ? *found : Value();
  }
  if (!key.is_integer() || !(holder.is_list() || holder.is_text())) return {};
  const std::vector<size_t> starts =
      holder.is_text() ? character_starts(holder.string()) : std::vector<size_t>();
  const int64_t count = holder.is_text() ? std::ssize(starts) - 1 : std::ssize(holder.list());
  const int64_t index = key.integer() + (key.integer() < 0 ? count : 0);
  if (index < 0 || index >= count) return {};
  return holder.is_text() ? holder.text().slice(starts[index], starts[index + 1])
                          : holder.list()[index];
}

Value slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  const std::vector<size_t> starts =
      value.is_text() ? character_starts(value.string()) : std::vector<size_t>();
  const int64_t count = value.is_text() ? std::ssize(starts) - 1 : std::ssize(value.list());
  const int64_t stride = step.is_none() ? 1 : std::clamp(step.integer(), -count - 1, count + 1);
  if (stride == 0) rt::refuse("a slice has a step of 0");
  const int64_t low = stride > 0 ? 0 : -1, high = low + count;
  const auto bound = [&](const Value& given, int64_t absent) {
    return given.is_none()
               ? absent
               : std::clamp(given.integer() + (given.integer() < 0 ? count : 0), low, high);
  };
  const int64_t first = bound(start, stride > 0 ? low : high),
                end = bound(stop, stride > 0 ? high : low);
  if (value.is_text() && stride == 1)
    return value.text().slice(starts[first], starts[std::max(first, end)]);
  Text text;
  List items;
  for (int64_t i = first; stride > 0 ? i < end : i > end; i += stride) {
    if (value.is_text()) {
      text.append(value.text().slice(starts[i], starts[i + 1]));
    } else {
      items.push_back(value.list()[i]);
    }
  }
  return value.is_text() ? Value(std::move(text)) : Value(std::move(items), value.sequence());
}

bool is_less(const Value& left, const Value& right) {
  Budget::step();
  if (left.is_integer() && right.is_integer()) return left.integer() < right.integer();
  if (left.is_number()) return left.number() < right.number();
  if (left.is_list())
    return std::ranges::lexicographical_compare(left.list(), right.list(), is_less);
  Budget::spend(left.string().size());
  return left.string() < right.string();
}

bool compare(std::string_view sign, const Value& left, const Value& right) {
  if (sign == "==" || sign == "!=") return is_equal(left, right) == (sign == "==");
  if (sign.ends_with("in")) return contains(right, left) == (sign == "in");
  const bool is_swapped = sign == ">" || sign == "<=";
  return is_less(is_swapped ? right : left, is_swapped ? left : right) != sign.ends_with('=');
}

Value operate(std::string_view sign, const Value& left, const Value& right) {
  if (sign == "+" && (left.is_markup() || right.is_markup()))
    return Value(as_html(left).append(as_html(right))).as_markup();
  if (sign == "~" || (sign == "+" && left.is_text() && right.is_text())) {
    Text both = to_text(left);
    print(right, both);
    return both;
  }
  if (sign == "+" && left.is_list() && right.is_list()) {
    List both = left.list();
    extend(both, right.list());
    return {std::move(both), left.sequence()};
  }
  if (sign == "*" && (left.is_text() || left.is_list())) return repeated(left, right.integer());
  if (sign == "*" && (right.is_text() || right.is_list())) return repeated(right, left.integer());
  if (!left.is_number() || !right.is_number())
    rt::refuse(sign, " is not supported between ", left.type_name(), " and ", right.type_name());
  if ((sign[0] == '/' || sign == "%") && !right.is_true()) rt::refuse("it divides by zero");
  return sign == "/" || left.is_float() || right.is_float()
             ? on_floats(sign, left.number(), right.number())
             : on_integers(sign, left.integer(), right.integer());
}

}  // namespace rt::jinja
