// Names on the Hugging Face Hub, as ORG/NAME[/PATH][@REVISION].
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"

namespace runtime::hub {

struct Name {
  std::string repository;  // ORG/NAME
  std::string path;        // of a folder or file in it; empty for all of it
  std::string revision;    // a branch, tag or commit; empty for main

  std::string text() const;
  Name at(std::string commit) const { return {repository, path, std::move(commit)}; }
};

std::optional<Name> parse_name(std::string_view text);

// Whether `text`, as a setting whose paths start at `folder`, is to be looked for on the Hub.
bool means_name(const std::string& text, const fs::path& folder);

bool is_hex(std::string_view text, size_t digits);
inline bool is_commit(std::string_view text) {
  return is_hex(text, 40);
}

}  // namespace runtime::hub
