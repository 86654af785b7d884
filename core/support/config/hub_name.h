// Names on the Hugging Face Hub, as ORG/NAME[/PATH][@REVISION].
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"

namespace runtime::hub {

struct Name {
  std::string repository;  // ORG/NAME
  std::string path;        // a folder or file in the repository; empty for all files
  std::string revision;    // a branch, tag or commit; empty for main

  std::string text() const;
  Name at(std::string commit) const { return {repository, path, std::move(commit)}; }
};

std::optional<Name> parse_name(std::string_view text);

// Parses hf://datasets/ORG/NAME[@REVISION][/PATH], as huggingface_hub does.
std::optional<Name> parse_dataset_url(std::string_view url);

// Returns whether to look `text` up on the Hub. As a path, it would be relative to `folder`.
bool is_hub_name(const std::string& text, const fs::path& folder);

bool is_hex(std::string_view text, size_t digits);
inline bool is_commit(std::string_view text) {
  return is_hex(text, 40);
}

}  // namespace runtime::hub
