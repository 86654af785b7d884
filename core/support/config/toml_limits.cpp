#include "config/toml_limits.h"

#include <fmt/format.h>

#include <algorithm>

namespace runtime {
namespace {

constexpr int kMaxDepth = 16, kMaxKeyParts = 64, kMaxKeys = 4096;

// Returns the length of the string that `text` starts with, quotes included.
size_t string_length(std::string_view text) {
  const char quote = text[0];
  const std::string triple(3, quote);
  const std::string_view mark = text.substr(0, text.starts_with(triple) ? 3 : 1);
  size_t end = mark.size();
  while (end < text.size() && !text.substr(end).starts_with(mark))
    end += quote == '"' && text[end] == '\\' ? 2 : 1;
  // A multi-line string may end in extra quotes that belong to its contents.
  return mark.size() == 1 ? end + 1 : std::min(text.find_first_not_of(quote, end), end + 5);
}

}  // namespace

void check_toml_limits(std::string_view toml) {
  int depth = 0, parts = 1, keys = 0;
  for (size_t at = 0; at < toml.size(); ++at) {
    const auto check = [&](int count, int limit, const char* what) {
      if (count <= limit) return;
      throw LimitExceeded{1 + static_cast<size_t>(std::ranges::count(toml.substr(0, at), '\n')),
                          fmt::format("past the limit of {} {}", limit, what)};
    };
    const char byte = toml[at];
    if (byte == '"' || byte == '\'') at += string_length(toml.substr(at)) - 1;
    if (byte == '#') at = std::min(toml.find('\n', at), toml.size()) - 1;
    if (byte == '[' || byte == '{') check(++depth, kMaxDepth, "nested lists and tables");
    if (byte == ']' || byte == '}') --depth;
    if (byte == '.') check(++parts, kMaxKeyParts, "parts in a key");
    if (byte == '=') check(++keys, kMaxKeys, "keys in a file");
    if (byte == '=' || byte == ',' || byte == '\n') parts = 1;
  }
}

}  // namespace runtime
