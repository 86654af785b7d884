#include "json_files.h"

#include <algorithm>

#include <runtime/kit/files.hpp>

#include "params_file.h"

namespace vlm {

using keys::Json;

std::optional<keys::JsonConfig> config_in(const rt::Options& options, const char* key,
                                          const std::optional<std::string>& weights) {
  if (!weights) return std::nullopt;
  if (!std::filesystem::exists(*weights)) options.refuse(key, *weights, " does not exist");
  const std::filesystem::path folder = keys::folder_of(*weights);
  if (!exists(folder / "config.json") && exists(folder / "params.json"))
    return from_params({options, key, folder / "params.json"}, options);
  return keys::JsonConfig(options, key, folder / "config.json");
}

bool is_llava(const std::optional<keys::JsonConfig>& stored) {
  return stored && stored->get<std::string>("model_type", "") == "llava";
}

keys::JsonConfig text_part(const keys::JsonConfig& whole, const std::string& model_type) {
  Json text = whole.part("text_config", whole.values()).values();
  // Some releases of transformers 4 repeat each level's keys in the other. Only one level counts.
  for (const char* key : {"text_config", "vision_config", "image_token_id", "video_token_id",
                          "vision_start_token_id", "vision_end_token_id", "vision_token_id"})
    text.erase(key);
  for (const auto& [key, value] : text.items()) whole.ignore(key);
  whole.with(text).family("model_type", {model_type, model_type + "_text"}, model_type);
  text["model_type"] = model_type;
  return whole.with(text);
}

std::string family_of(const keys::JsonConfig& stored, const std::vector<std::string>& supported,
                      const std::optional<std::string>& option, const std::string& absent) {
  // The option cannot contradict the class names under "architectures".
  const auto agrees = [&](const std::string& name) {
    return rt::files::lower_case(name).starts_with(option->substr(0, option->find('_')));
  };
  const bool is_named =
      option &&
      std::ranges::all_of(stored.get<std::vector<std::string>>("architectures", {}), agrees);
  return stored.family("model_type", supported, is_named ? *option : absent);
}

}  // namespace vlm
