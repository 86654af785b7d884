// The JSON files of a published model.
#pragma once

#include "keys/keys.h"

namespace vlm {

// The config beside `weights`, if those are named, in transformers' form. Errors are laid at `key`.
std::optional<keys::JsonConfig> config_in(const rt::Options& options, const char* key,
                                          const std::optional<std::string>& weights);
bool is_llava(const std::optional<keys::JsonConfig>& stored);
// The model_type, which must be one of `supported`. `option` of [model] may give it for a file that
// has none, and `absent` is what the config around this one implies.
std::string family_of(const keys::JsonConfig& stored, const std::vector<std::string>& supported,
                      const std::optional<std::string>& option, const std::string& absent);

std::optional<keys::JsonConfig> open_if_exists(const rt::Options& options, const char* key,
                                               const std::filesystem::path& path);

// As a file of an export has it.
std::string pretty(const keys::Json& json);

}  // namespace vlm
