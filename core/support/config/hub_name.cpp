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

std::optional<Name> parse_dataset_url(std::string_view url) {
  constexpr std::string_view kOpening = "hf://datasets/";
  if (!url.starts_with(kOpening)) return std::nullopt;
  url.remove_prefix(kOpening.size());
  const auto take_until = [&](size_t end) {
    const std::string taken(url.substr(0, end));
    url.remove_prefix(taken.size());
    return taken;
  };
  std::optional<Name> name = parse_name(take_until(url.find_first_of("/@", url.find('/') + 1)));
  if (!name) return std::nullopt;
  if (url.starts_with('@')) {
    // Only these revisions may have bare slashes.
    size_t last_part = 0;
    for (const std::string_view special : {"@refs/convert/", "@refs/pr/"}) {
      if (url.starts_with(special)) last_part = special.size();
    }
    std::string& revision = name->revision = take_until(url.find('/', last_part)).substr(1);
    for (size_t at = 0; (at = revision.find("%2F", at)) != std::string::npos;)
      revision.replace(at, 3, "/");
    if (!stays_inside(revision)) return std::nullopt;
  }
  if (!url.empty()) name->path = url.substr(1);
  return url.empty() || stays_inside(name->path) ? name : std::nullopt;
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
