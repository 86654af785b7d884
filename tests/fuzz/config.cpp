// Between NUL bytes, an input has exp.toml, base.toml, a list for --strategy, and overrides.
#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "config/document.h"
#include "harness.h"

namespace {

// A run's config.toml must be readable again.
void check_values(const runtime::Document& document) {
  for (const auto& [name, section] : document.sections()) {
    for (const auto& [key, entry] : section.entries) {
      const std::string text = to_toml(entry.value);
      // No option takes a deeper one, and tables that are written inline can pass the limit.
      if (std::ranges::count(text, '[') + std::ranges::count(text, '{') > 16) continue;
      fuzz::require(runtime::parse_value(text).has_value(), "this is TOML: " + text);
    }
  }
}

}  // namespace

void fuzz::try_input(std::string_view input) {
  // With no slash, however spelled, `extends` stays in the current folder.
  std::string all(input);
  std::ranges::replace(all, '/', '_');
  if (all.find("002f") != std::string::npos || all.find("002F") != std::string::npos) return;
  std::vector<std::string> parts;
  for (const auto part : std::views::split(all, '\0')) parts.emplace_back(part.begin(), part.end());
  parts.resize(std::max<size_t>(parts.size(), 3));
  file_with("base.toml", parts[1]);

  std::optional<runtime::Document> document;
  // The file at fault is any that `extends` names.
  if (!accepts<runtime::Error>("", [&] { document.emplace(file_with("exp.toml", parts[0])); }))
    return;
  check_values(*document);
  accepts<runtime::Error>("", [&] { document->replace_strategies(parts[2]); });
  for (const std::string& assignment : std::views::drop(parts, 3))
    accepts<runtime::Error>("command line", [&] { document->apply_override(assignment); });
}
