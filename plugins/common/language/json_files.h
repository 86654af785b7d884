// Helpers for the JSON files of a published language model.
#pragma once

#include "keys/keys.h"

namespace language {

std::optional<keys::JsonConfig> open_if_exists(const rt::Options& options, const char* key,
                                               const std::filesystem::path& path);

// Formats JSON for an exported file.
std::string pretty(const keys::Json& json);

// Returns model.system_prompt, or else the one that an export left in its config.json, or "".
std::string read_system_prompt(const rt::Options& options,
                               const std::optional<keys::JsonConfig>& config);
// Puts a prompt that is not empty into an export's config.json.
void write_system_prompt(const std::string& prompt, keys::Json& config);

}  // namespace language
