// Helpers for the JSON files of a published model.
#pragma once

#include "language/json_files.h"

namespace vlm {

using language::open_if_exists;
using language::pretty;

// Returns the config beside `weights`, if set, in transformers' format. Errors name the option
// `key`.
std::optional<keys::JsonConfig> config_in(const rt::Options& options, const char* key,
                                          const std::optional<std::string>& weights);
bool is_llava(const std::optional<keys::JsonConfig>& stored);
// Returns the decoder's keys of a Qwen-VL config, which has them in text_config or at its top
// level.
keys::JsonConfig text_part(const keys::JsonConfig& whole, const std::string& model_type);
// Returns the model_type, which must be in `supported`. If the file has none, `option` from [model]
// may supply it. `absent` is the type that the enclosing config implies.
std::string family_of(const keys::JsonConfig& stored, const std::vector<std::string>& supported,
                      const std::optional<std::string>& option, const std::string& absent);

}  // namespace vlm
