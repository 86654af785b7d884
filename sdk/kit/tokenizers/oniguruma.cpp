#include "oniguruma.h"

#include <optional>

namespace rt::tokenizers {
namespace {

constexpr int kMaxClassDepth = 16;
// Outside brackets, Oniguruma also takes Latin-1's superscripts and fractions as word characters.
constexpr const char* kLatinNumbers = R"(\x{B2}\x{B3}\x{B9}\x{BC}-\x{BE})";

// A set of characters is the union of what fits between one pair of PCRE2's brackets, and of
// patterns that each match one character.
struct CharacterSet {
  std::string listed;
  std::vector<std::string> others{};

  void add(const CharacterSet& more) {
    listed += more.listed;
    others.insert(others.end(), more.others.begin(), more.others.end());
  }
  std::string pattern() const {
    if (others.empty()) return "[" + listed + "]";
    std::string all = listed.empty() ? "" : "|[" + listed + "]";
    for (const std::string& other : others) all += "|" + other;
    return "(?>" + all.substr(1) + ")";
  }
  CharacterSet complement() const {
    return {"", {others.empty() ? "[^" + listed + "]" : "(?:(?!" + pattern() + ")(?s:.))"}};
  }
};

class Translator {
 public:
  explicit Translator(std::string_view pattern) : whole_(pattern), rest_(pattern) {}

  std::string translate() {
    while (!rest_.empty()) add_next();
    return "(*LF)(?m)" + result_;  // ^ and $ match at every line
  }

 private:
  [[noreturn]] void refuse(std::string_view what) const {
    rt::refuse("the pattern ", to_valid_utf8(whole_.substr(0, 200)), " is not supported: it has ",
               what);
  }

  std::string take(size_t size) {
    const std::string taken(rest_.substr(0, size));
    rest_.remove_prefix(taken.size());
    return taken;
  }
  std::string take_character() { return take(first_character(rest_).size()); }
  bool accept(std::string_view text) {
    return rest_.starts_with(text) && !take(text.size()).empty();
  }
  // `regex` starts with \A.
  std::string take_match(const Regex& regex) {
    const auto found = regex.matches(rest_);
    return take(found.empty() ? 0 : found[0].size());
  }

  void add_next() {
    static const Regex interval(R"(\A\{(?:[0-9]+,?[0-9]*|,[0-9]+)\})");
    if (const std::string counts = take_match(interval); !counts.empty())
      return add_interval(counts);
    if (accept(")")) {
      if (groups_.empty()) refuse("a ) without a (");
      atom_ = groups_.back();
      groups_.pop_back();
      result_ += ')';
      return;
    }
    if (std::string_view("?*+").find(rest_[0]) == std::string_view::npos) atom_ = result_.size();
    if (accept("(")) {
      open_group();
    } else if (accept("[")) {
      result_ += read_class(0).pattern();
    } else if (accept("\\")) {
      result_ += read_escape();
    } else {
      result_ += accept("{") ? R"(\{)" : take_character();
    }
  }

  // In Ruby's syntax, x{1,3}+ and x{2}? repeat the repetition. They are not possessive or lazy.
  void add_interval(const std::string& counts) {
    result_ += counts[1] == ',' ? "{0" + counts.substr(1) : counts;
    if (counts.find(',') != std::string::npos && accept("?")) {
      result_ += '?';
    } else if (rest_.starts_with('+') || rest_.starts_with('?')) {
      result_.insert(atom_, "(?:") += ')';
    }
  }

  void open_group() {
    static const Regex kind(R"(\A\?(?:-?i:|[:=!>]|<[=!]))");
    // Elsewhere, this flag would also group the alternatives after it.
    if (result_.empty() && accept("?i)")) {
      result_ = "(?i)";
      return;
    }
    groups_.push_back(result_.size());
    const std::string opening = take_match(kind);
    if (opening.empty() && (rest_.starts_with('?') || rest_.starts_with('*')))
      refuse("the group (" + to_valid_utf8(rest_.substr(0, 2)));
    result_ += "(" + opening;
  }

  std::string read_escape() {
    std::string word = rt::text("[", kWordCharacters, kLatinNumbers, "]");
    if (accept("w")) return word;
    if (accept("W")) return "[^" + word.substr(1);
    if (accept("b")) return rt::text("(?(?<=", word, ")(?!", word, ")|(?=", word, "))");
    if (accept("B")) return rt::text("(?(?<=", word, ")(?=", word, ")|(?!", word, "))");
    for (const char* anchor : {"A", "z", "Z"}) {
      if (accept(anchor)) return rt::text("\\", anchor);
    }
    if (const auto set = read_escaped_set()) return set->pattern();
    return read_escaped_character();
  }

  std::optional<CharacterSet> read_escaped_set() {
    for (const auto& [name, opposite, listed] : {std::tuple("s", "S", kSpaceCharacters),
                                                 {"w", "W", kWordCharacters},
                                                 {"d", "D", R"(\p{Nd})"},
                                                 {"h", "H", "0-9A-Fa-f"}}) {
      if (accept(name)) return CharacterSet{listed};
      if (accept(opposite)) return CharacterSet{listed}.complement();
    }
    static const Regex property(R"(\A[pP]\{\^?[A-Za-z_]+\})");
    const std::string found = take_match(property);
    if (found.empty()) return std::nullopt;
    const bool has_caret = found[2] == '^';
    std::string name = found.substr(has_caret ? 3 : 2);
    name.pop_back();
    // A longer name than a general category's is a script, which PCRE2 would extend by default.
    return CharacterSet{rt::text((found[0] == 'P') != has_caret ? R"(\P{)" : R"(\p{)",
                                 name.size() > 2 ? "sc:" : "", name, "}")};
  }

  std::string read_escaped_character() {
    static const Regex same(R"(\A(?:[tnrfae]|x\{[0-9A-Fa-f]+\}|x[0-7][0-9A-Fa-f]|[^0-9A-Za-z]))");
    static const Regex code_point(R"(\Au[0-9A-Fa-f]{4})");
    if (const std::string found = take_match(same); !found.empty()) return "\\" + found;
    if (const std::string found = take_match(code_point); !found.empty())
      return R"(\x{)" + found.substr(1) + "}";
    if (accept("v")) return R"(\x0B)";
    refuse("\\" + take_character());
  }

  // Classes may be nested, as in BLOOM's pattern, and intersected with &&.
  CharacterSet read_class(int depth) {
    if (depth > kMaxClassDepth) refuse("classes that are nested too deeply");
    const bool is_negated = accept("^");
    CharacterSet set = read_union(depth);
    std::string conditions;
    for (; accept("&&"); set = read_union(depth)) conditions += "(?=" + set.pattern() + ")";
    if (!conditions.empty()) set = {"", {"(?:" + conditions + set.pattern() + ")"}};
    accept("]");
    return is_negated ? set.complement() : set;
  }

  CharacterSet read_union(int depth) {
    CharacterSet set;
    do {
      if (rest_.empty()) refuse("a [ without a ]");
      if (rest_.starts_with("[:")) refuse("a POSIX class");
      set.add(accept("[") ? read_class(depth + 1) : read_member());
    } while (!rest_.starts_with(']') && !rest_.starts_with("&&"));
    return set;
  }

  CharacterSet read_member() {
    const auto character = [&](bool is_escaped) {
      if (is_escaped) return read_escaped_character();
      const std::string one = take_character();
      return is_among(one, {"[", "]", "^", "-", ":", ".", "="}) ? "\\" + one : one;
    };
    const bool is_escaped = accept("\\");
    if (const auto set = is_escaped ? read_escaped_set() : std::nullopt) return *set;
    std::string member = character(is_escaped);
    if (!rest_.starts_with("-]") && !rest_.starts_with("-&&") && accept("-"))
      member += "-" + character(accept("\\"));
    return {member};
  }

  std::string_view whole_, rest_;
  std::string result_;
  size_t atom_ = 0;             // where the last thing that can be repeated starts in result_
  std::vector<size_t> groups_;  // where the open groups start
};

}  // namespace

Regex oniguruma_regex(std::string_view pattern) {
  return Regex(Translator(pattern).translate());
}

}  // namespace rt::tokenizers
