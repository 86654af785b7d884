// Jinja's filters and tests, with transformers' version of tojson.
#include <charconv>
#include <cmath>
#include <map>

#include "builtins.h"
#include "operators.h"
#include "printing.h"

namespace rt::jinja {
namespace {

using tokenizers::is_among;

// `path` is a key or an index, or several of them joined by dots.
Value attribute_at(Value holder, const Value& path) {
  if (path.is_undefined()) return holder;
  if (!path.is_text()) return item(holder, path);
  const Value keys = call_method("split", path, {{"."}});
  for (const Value& key : keys.list()) holder = item(holder, apply_filter("int", key, {{key}}));
  return holder;
}

// Jinja sorts and compares strings in lower case unless it is told otherwise.
Value sort_key(const Value& value, const Value& is_case_sensitive) {
  return value.is_text() && !is_case_sensitive.is_true() ? call_method("lower", value, {}) : value;
}

List sorted(const List& items, const Value& path, const Value& is_case_sensitive,
            bool is_reversed) {
  Dict keyed;
  for (const Value& one : items)
    keyed.emplace_back(sort_key(attribute_at(one, path), is_case_sensitive), one);
  std::ranges::stable_sort(keyed, [&](const auto& a, const auto& b) {
    return is_reversed ? is_less(b.first, a.first) : is_less(a.first, b.first);
  });
  List result;
  for (const auto& entry : keyed) result.push_back(entry.second);
  return result;
}

// Returns the arguments that follow the first `count`, which go to a test or to another filter.
Arguments after(const Arguments& arguments, size_t count) {
  const List& all = arguments.positional;
  return {List(all.begin() + static_cast<int64_t>(std::min(count, all.size())), all.end()),
          arguments.named};
}

Value selected(const std::string& name, const List& items, const Arguments& arguments) {
  const size_t test = name.ends_with("attr") ? 1 : 0;
  const List& given = arguments.positional;
  if (given.size() < test) rt::refuse(name, " needs the name of an attribute");
  const Arguments further = after(arguments, test + 1);
  List kept;
  for (const Value& one : items) {
    Budget::step();
    const Value subject = test == 1 ? attribute_at(one, given[0]) : one;
    const bool fits = given.size() > test ? passes_test(given[test].string(), subject, further)
                                          : subject.is_true();
    if (fits == name.starts_with("select")) kept.push_back(one);
  }
  return {std::move(kept), Value::kGenerator};
}

Value mapped(const List& items, const Arguments& arguments) {
  List results;
  for (const Value& one : items) {
    Budget::step(1 + arguments.positional.size() + arguments.named.size());
    if (!arguments.positional.empty()) {
      // Each "map" in the arguments would recurse once more.
      if (arguments.positional[0].string() == "map") rt::refuse("a map of maps is not supported");
      results.push_back(apply_filter(arguments.positional[0].string(), one, after(arguments, 1)));
      continue;
    }
    const List given = arguments.bind("map", {"attribute", "default"});
    const Value found = attribute_at(one, given[0]);
    results.push_back(found.is_undefined() ? given[1] : found);
  }
  return {std::move(results), Value::kGenerator};
}

Value joined(const List& items, const Arguments& arguments) {
  const List given = arguments.bind("join", {"d", "attribute"});
  Text result;
  for (const Value& one : items) {
    if (&one != items.data()) print(given[0], result);
    print(attribute_at(one, given[1]), result);
  }
  return result;
}

Value unique(const List& items, const Arguments& arguments) {
  const List given = arguments.bind("unique", {"case_sensitive", "attribute"});
  Dict seen;
  List kept;
  for (const Value& one : items) {
    const Value key = sort_key(attribute_at(one, given[1]), given[0]);
    if (find(seen, key) != nullptr) continue;
    seen.emplace_back(key, nullptr);
    kept.push_back(one);
  }
  return {std::move(kept), Value::kGenerator};
}

Value on_items(const std::string& name, const List& items, const Arguments& arguments) {
  if (name.starts_with("select") || name.starts_with("reject"))
    return selected(name, items, arguments);
  if (name == "map") return mapped(items, arguments);
  if (name == "join") return joined(items, arguments);
  if (name == "unique") return unique(items, arguments);
  if (name == "sort") {
    const List given = arguments.bind(name, {"reverse", "case_sensitive", "attribute"});
    return sorted(items, given[2], given[1], given[0].is_true());
  }
  arguments.bind(name, {});
  if (name == "list") return items;
  if (name == "reverse") return {List(items.rbegin(), items.rend()), Value::kGenerator};
  if (items.empty()) return {};
  if (name == "first" || name == "last") return name == "first" ? items.front() : items.back();
  return sorted(items, {}, false, name == "max").front();
}

// An indentation is a number of spaces, or a string.
std::string indentation(const Value& width) {
  return (width.is_text() ? width : operate("*", " ", width)).string();
}

Value dumped(const Value& subject, const Arguments& arguments) {
  const List given =
      arguments.bind("tojson", {"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style{given[0].is_true(), given[3].is_true()};
  if (!given[1].is_undefined() && !given[1].is_none()) {
    style.indent = indentation(given[1]);
    style.after_item = ",";
  }
  if (given[2].is_true()) {
    style.after_item = item(given[2], 0).string();
    style.after_key = item(given[2], 1).string();
  }
  return to_json(subject, style);
}

Value indented(const Value& subject, const Arguments& arguments) {
  const List given = arguments.bind("indent", {"width", "first", "blank"});
  const std::string margin = indentation(given[0].is_undefined() ? 4 : given[0]);
  const Value lines = call_method("splitlines", operate("+", subject, "\n"), {});
  Text result;
  for (const Value& line : lines.list()) {
    const bool is_first = &line == lines.list().data();
    if (!is_first) result.append("\n");
    if (is_first ? given[1].is_true() : line.is_true() || given[2].is_true()) result.append(margin);
    result.append(line.text());
  }
  return result;
}

Value to_number(const std::string& name, const Value& subject, const Arguments& arguments) {
  Value fallback = arguments.bind(name, {"default"})[0];
  if (name == "int" && subject.is_integer()) return subject.integer();
  double number = subject.is_number() ? subject.number() : NAN;
  if (subject.is_text()) {
    Budget::spend(subject.string().size());
    std::string_view digits = tokenizers::trim(subject.string());
    if (digits.starts_with('+')) digits.remove_prefix(1);
    if (std::from_chars(digits.begin(), digits.end(), number).ptr != digits.end()) number = NAN;
  }
  if (!std::isfinite(number)) {
    if (!fallback.is_undefined()) return fallback;
    number = 0;
  }
  if (name == "float") return number;
  if (std::abs(number) > 0x1p53) rt::refuse("a number is too large");
  return static_cast<int64_t>(number);
}

Value as_string(const Value& value) {
  return value.is_text() ? value : to_text(value);
}

Value length_of(const Value& subject) {
  if (!subject.is_text()) return items_of(subject).list().size();
  Budget::spend(subject.string().size());
  return std::ranges::count_if(subject.string(), [](char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

Value apply_filter(const std::string& name, const Value& subject, const Arguments& arguments) {
  if (name == "trim") return call_method("strip", as_string(subject), arguments);
  if (name == "length" || name == "count") return length_of(subject);
  if (name == "tojson") return dumped(subject, arguments);
  if (name == "string") return as_string(subject);
  if (name == "safe") return as_string(subject).as_markup();
  if (name == "default" || name == "d") {
    const List given = arguments.bind(name, {"default_value", "boolean"});
    if (given[1].is_true() ? subject.is_true() : !subject.is_undefined()) return subject;
    return arguments.positional.empty() && given[0].is_undefined() ? "" : given[0];
  }
  if (is_among(name, {"upper", "lower", "title", "capitalize", "replace"}))
    return call_method(name, as_string(subject), arguments);
  if (name == "indent") return indented(subject, arguments);
  if (name == "int" || name == "float") return to_number(name, subject, arguments);
  if (name == "abs") return subject.number() < 0 ? operate("-", 0, subject) : subject;
  if (name == "items")
    return {subject.is_undefined() ? List() : call_method(name, subject, arguments).list(),
            Value::kGenerator};
  if (name == "dictsort") {
    const List given = arguments.bind(name, {"case_sensitive", "by", "reverse"});
    return sorted(call_method("items", subject, {}).list(), is_equal(given[1], "value") ? 1 : 0,
                  given[0], given[2].is_true());
  }
  if (name == "reverse" && subject.is_text()) return slice(subject, nullptr, nullptr, -1);
  // These take any false value, such as none, for an empty list.
  if (is_among(name, {"select", "reject", "selectattr", "rejectattr", "map"}))
    return on_items(name, items_of(subject.is_true() ? subject : Value()).list(), arguments);
  if (is_among(name, {"join", "unique", "sort", "list", "reverse", "first", "last", "min", "max"}))
    return on_items(name, items_of(subject).list(), arguments);
  rt::refuse("the filter ", name, " is not supported");
}

bool passes_test(const std::string& name, const Value& subject, const Arguments& arguments) {
  if (name == "defined" || name == "undefined")
    return subject.is_undefined() == (name == "undefined");
  if (name == "string") return subject.is_text();
  if (name == "none") return subject.is_none();
  if (name == "mapping") return subject.is_dict();
  if (name == "iterable" || name == "sequence")
    return subject.is_text() || subject.is_list() || subject.is_dict() || subject.is_undefined();
  if (name == "true" || name == "false")
    return subject.is_boolean() && subject.is_true() == (name == "true");
  if (name == "boolean") return subject.is_boolean();
  if (name == "float") return subject.is_float();
  if (name == "number" || name == "integer")
    return subject.as_huge() != nullptr ||
           (name == "number" ? subject.is_number() : subject.is_integer() && !subject.is_boolean());
  if (name == "callable") return subject.is_function() || subject.is_undefined();
  if (name == "odd" || name == "even") return operate("%", subject, 2).is_true() == (name == "odd");

  const Value other = arguments.bind(name, {"other"})[0];
  if (name == "divisibleby") return !operate("%", subject, other).is_true();
  if (name == "sameas" && (other.is_none() || other.is_boolean()))
    return subject.is_boolean() == other.is_boolean() && is_equal(subject, other);
  static const std::map<std::string_view, std::string_view> signs{
      {"eq", "=="}, {"equalto", "=="}, {"ne", "!="},         {"lt", "<"},  {"lessthan", "<"},
      {"le", "<="}, {"gt", ">"},       {"greaterthan", ">"}, {"ge", ">="}, {"in", "in"}};
  for (const auto& [word, sign] : signs) {
    if (name == word || name == sign) return compare(sign, subject, other);
  }
  rt::refuse("the test ", name, " is not supported");
}

}  // namespace rt::jinja
