#include "config/hub_name.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/paths.h"

namespace runtime::hub {
namespace {

constexpr size_t kMaxWordBytes = 96;

// Checks the Hub's rule for ORG and for NAME. The cache relies on it, since it joins the two with
// --.
bool is_word(std::string_view word) {
  const auto is_inner = [](char c) { return c == '-' || c == '.'; };
  const auto is_allowed = [&](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || is_inner(c);
  };
  return !word.empty() && word.size() <= kMaxWordBytes && std::ranges::all_of(word, is_allowed) &&
         !is_inner(word.front()) && !is_inner(word.back()) &&
         word.find("--") == std::string_view::npos && word.find("..") == std::string_view::npos;
}

}  // namespace

std::string Name::text() const {
  return repository + (path.empty() ? "" : "/" + path) + (revision.empty() ? "" : "@" + revision);
}

std::optional<Name> parse_name(std::string_view text) {
  Name name;
  if (const size_t at = text.rfind('@'); at != std::string_view::npos) {
    name.revision = text.substr(at + 1);
    if (!stays_inside(name.revision)) return std::nullopt;
    text = text.substr(0, at);
  }
  const size_t first = text.find('/');
  if (first == std::string_view::npos || !stays_inside(text)) return std::nullopt;
  const size_t second = text.find('/', first + 1);
  name.repository = text.substr(0, second);
  if (second != std::string_view::npos) name.path = text.substr(second + 1);
  if (!is_word(text.substr(0, first)) || !is_word(name.repository.substr(first + 1)))
    return std::nullopt;
  return name;
}

bool is_hub_name(const std::string& text, const fs::path& folder) {
  const std::optional<Name> name = parse_name(text);
  // A dangling link, or a path that cannot be examined, also counts as a local path.
  std::error_code problem;
  if (!name || fs::symlink_status(folder / text, problem).type() != fs::file_type::not_found)
    return false;
  if (!name->revision.empty()) return true;
  // Mistyped paths such as runs/old/export and folder/model.safetensors need not reach the network.
  if (!name->path.empty()) return !fs::exists(folder / text.substr(0, text.find('/')), problem);
  constexpr std::array kFileEndings{".safetensors", ".bin", ".pt", ".pth", ".json"};
  return std::ranges::none_of(kFileEndings,
                              [&](const char* ending) { return text.ends_with(ending); });
}

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace runtime::hub
