// Python's methods of strings and dictionaries.

#include "builtins.h"
#include "operators.h"

namespace rt::jinja {
namespace {

constexpr size_t kNowhere = std::string::npos;

bool is_given(const Value& argument) {
  return !argument.is_undefined() && !argument.is_none();
}

// Python also counts the four ASCII separators as white space.
bool is_space(std::string_view character) {
  return (character[0] >= '\x1C' && character[0] <= '\x1F') || tokenizers::trim(character).empty();
}

// Returns the first position from `at` whose character does not fit.
template <typename Fits>
size_t skip(std::string_view text, size_t at, const Fits& fits) {
  for (; at < text.size() && fits(text.substr(at, character_size(text, at)));
       at += character_size(text, at))
    Budget::step();
  return at;
}

Text stripped(const Text& text, const Value& unwanted, bool at_start, bool at_end) {
  const auto is_unwanted = [&](std::string_view character) {
    return is_given(unwanted) ? unwanted.text().find(character) != kNowhere : is_space(character);
  };
  const std::string_view bytes = text.bytes();
  const size_t from = at_start ? skip(bytes, 0, is_unwanted) : 0;
  size_t to = bytes.size();
  while (at_end && to > from) {
    Budget::step();
    size_t last = to - 1;
    while (last > from && (bytes[last] & 0xC0) == 0x80) --last;
    if (!is_unwanted(bytes.substr(last, to - last))) break;
    to = last;
  }
  return text.narrowed(from, to);
}

// Upper case is limited to ASCII, since templates need it only for the names of roles and types.
Text recased(const Text& text, const std::string& name) {
  Budget::spend(8 * text.size());
  if (name == "lower") return text.mapped(tokenizers::lower_case);
  bool follows_letter = false, is_first = true;
  return text.mapped([&](std::string_view piece) {
    std::string result;
    for (const unsigned char byte : piece) {
      if (byte > 0x7F) rt::refuse(name, " is supported only on ASCII text");
      const bool is_upper = name == "upper" || (name == "title" ? !follows_letter : is_first);
      result += static_cast<char>(is_upper ? std::toupper(byte) : std::tolower(byte));
      follows_letter = std::isalpha(byte) != 0;
      is_first = false;
    }
    return result;
  });
}

// Returns where `part` occurs without overlaps, at most `limit` times if that is not negative.
std::vector<size_t> occurrences(const Text& text, const std::string& part, int64_t limit = -1) {
  if (part.empty()) rt::refuse("searching for an empty string is not supported");
  std::vector<size_t> found;
  for (size_t at = 0; std::ssize(found) != limit && (at = text.find(part, at)) != kNowhere;
       at += part.size()) {
    Budget::step();
    found.push_back(at);
  }
  return found;
}

Text reversed_bytes(const std::string& text) {
  return Text(std::string(text.rbegin(), text.rend()));
}

// Like `occurrences`, but the search starts from the end.
std::vector<size_t> last_occurrences(const Text& text, const std::string& part, int64_t limit) {
  std::vector<size_t> found =
      occurrences(reversed_bytes(text.bytes()), reversed_bytes(part).bytes(), limit);
  for (size_t& at : found) at = text.size() - at - part.size();
  std::ranges::reverse(found);
  return found;
}

List pieces_between(const Text& text, const std::vector<size_t>& cuts, size_t cut_size) {
  List pieces;
  size_t from = 0;
  for (const size_t at : cuts)
    pieces.emplace_back(text.slice(std::exchange(from, at + cut_size), at));
  pieces.emplace_back(text.slice(from, text.size()));
  return pieces;
}

List words_of(const Text& text, int64_t limit) {
  List words;
  for (size_t at = 0; (at = skip(text.bytes(), at, is_space)) < text.size();) {
    const size_t end =
        std::ssize(words) == limit ? text.size() : skip(text.bytes(), at, std::not_fn(is_space));
    words.emplace_back(text.slice(std::exchange(at, end), end));
  }
  return words;
}

List lines_of(const Text& text) {
  static const tokenizers::Regex line_break(R"(\r\n|[\n\r\x0b\f\x1c-\x1e\x{85}\x{2028}\x{2029}])");
  Budget::spend(8 * text.size());
  List lines;
  size_t from = 0;
  for (const std::string_view found : line_break.matches(text.bytes())) {
    const size_t at = found.data() - text.bytes().data();
    lines.emplace_back(text.slice(std::exchange(from, at + found.size()), at));
  }
  if (from < text.size()) lines.emplace_back(text.slice(from, text.size()));
  return lines;
}

Text joined(const List& pieces, const Text& gap) {
  Text result;
  for (const Value& piece : pieces) {
    if (&piece != pieces.data()) result.append(gap);
    result.append(piece.text());
  }
  return result;
}

Value split(const std::string& name, const Text& text, const Arguments& arguments) {
  const List given = arguments.bind(name, {"sep", "maxsplit"});
  const int64_t limit = is_given(given[1]) ? given[1].integer() : -1;
  if (!is_given(given[0]) && (name == "split" || limit < 0)) return words_of(text, limit);
  const std::string& gap = given[0].string();
  return pieces_between(
      text, name == "split" ? occurrences(text, gap, limit) : last_occurrences(text, gap, limit),
      gap.size());
}

Value replaced(const Text& text, const Arguments& arguments) {
  const List given = arguments.bind("replace", {"old", "new", "count"});
  const std::string& old = given[0].string();
  const auto cuts = occurrences(text, old, is_given(given[2]) ? given[2].integer() : -1);
  return joined(pieces_between(text, cuts, old.size()), given[1].text());
}

bool has_affix(const std::string& text, const Value& affix, bool at_start) {
  Budget::step();
  if (affix.is_list())
    return std::ranges::any_of(affix.list(),
                               [&](const Value& one) { return has_affix(text, one, at_start); });
  Budget::spend(affix.string().size());
  return at_start ? text.starts_with(affix.string()) : text.ends_with(affix.string());
}

Value position_of(const std::string& name, const Text& text, const std::string& part) {
  const auto found = name == "find" ? occurrences(text, part, 1) : last_occurrences(text, part, 1);
  if (found.empty()) return -1;
  return apply_filter("length", text.slice(0, found[0]), {});
}

std::optional<Value> on_text(const std::string& name, const Text& text,
                             const Arguments& arguments) {
  const auto only = [&] { return arguments.bind(name, {"argument"})[0]; };
  if (name == "strip" || name == "lstrip" || name == "rstrip")
    return stripped(text, only(), name != "rstrip", name != "lstrip");
  if (name == "split" || name == "rsplit") return split(name, text, arguments);
  if (name == "replace") return replaced(text, arguments);
  if (name == "startswith" || name == "endswith")
    return has_affix(text.bytes(), only(), name == "startswith");
  if (name == "removeprefix" || name == "removesuffix") {
    const bool at_start = name == "removeprefix";
    const size_t cut = has_affix(text.bytes(), only(), at_start) ? only().string().size() : 0;
    return at_start ? text.narrowed(cut, text.size()) : text.narrowed(0, text.size() - cut);
  }
  if (name == "find" || name == "rfind") return position_of(name, text, only().string());
  if (name == "count") return occurrences(text, only().string()).size();
  if (name == "join") return joined(items_of(only()).list(), text);
  if (!tokenizers::is_among(name,
                            {"upper", "lower", "title", "capitalize", "splitlines", "isspace"}))
    return {};
  arguments.bind(name, {});
  if (name == "isspace") return text.size() > 0 && skip(text.bytes(), 0, is_space) == text.size();
  return name == "splitlines" ? Value(lines_of(text)) : recased(text, name);
}

std::optional<Value> on_dict(const std::string& name, const Dict& entries,
                             const Arguments& arguments) {
  if (name == "get") {
    const List given = arguments.bind(name, {"key", "default"});
    if (const Value* found = find(entries, given[0])) return *found;
    return arguments.positional.size() > 1 ? given[1] : nullptr;
  }
  if (name != "items" && name != "keys" && name != "values") return {};
  arguments.bind(name, {});
  List items;
  for (const auto& [key, value] : entries)
    items.push_back(name == "items"  ? Value(List{key, value}, Value::kTuple)
                    : name == "keys" ? key
                                     : value);
  return items;
}

}  // namespace

Value call_method(const std::string& name, const Value& subject, const Arguments& arguments) {
  std::optional<Value> result;
  if (subject.is_text()) result = on_text(name, subject.text(), arguments);
  if (subject.is_dict()) result = on_dict(name, subject.dict(), arguments);
  if (!result) rt::refuse("the method ", name, " is not supported on ", subject.type_name());
  return subject.is_markup() ? result->as_markup() : *result;
}

}  // namespace rt::jinja
