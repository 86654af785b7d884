#include "language/json_files.h"

#include <runtime/kit/tokenizers/text.hpp>

namespace language {

std::optional<keys::JsonConfig> open_if_exists(const rt::Options& options, const char* key,
                                               const std::filesystem::path& path) {
  return exists(path) ? std::optional(keys::JsonConfig(options, key, path)) : std::nullopt;
}

std::string pretty(const keys::Json& json) {
  return json.dump(2) + '\n';
}

std::string read_system_prompt(const rt::Options& options,
                               const std::optional<keys::JsonConfig>& config) {
  return options.find<std::string>("system_prompt")
      .value_or(config ? config->get("system_prompt", std::string()) : "");
}

void write_system_prompt(const std::string& prompt, keys::Json& config) {
  if (!prompt.empty())
    config["system_prompt"] = rt::tokenizers::checked_text(prompt, "model.system_prompt");
}

}  // namespace language
