#include "json_files.h"

#include <algorithm>

#include "files/files.h"
#include "params_file.h"

namespace vlm {

using keys::Json;

std::optional<keys::Stored> config_in(const rt::Options& options, const char* key,
                                      const std::optional<std::string>& weights) {
  if (!weights) return std::nullopt;
  if (!std::filesystem::exists(*weights)) options.refuse(key, *weights, " does not exist");
  const std::filesystem::path folder = keys::folder_of(*weights);
  if (!exists(folder / "config.json") && exists(folder / "params.json"))
    return from_params({options, key, folder / "params.json"}, options);
  return keys::Stored(options, key, folder / "config.json");
}

bool is_llava(const std::optional<keys::Stored>& stored) {
  return stored && stored->get<std::string>("model_type", "") == "llava";
}

std::string family_of(const keys::Stored& stored, const std::vector<std::string>& supported,
                      const std::optional<std::string>& option, const std::string& absent) {
  // The option cannot pass a file off as another family than its class names show.
  const auto agrees = [&](const std::string& name) {
    return files::lower_case(name).starts_with(option->substr(0, option->find('_')));
  };
  const bool is_named =
      option &&
      std::ranges::all_of(stored.get<std::vector<std::string>>("architectures", {}), agrees);
  return stored.family("model_type", supported, is_named ? *option : absent);
}

std::optional<keys::Stored> if_there(const rt::Options& options, const char* key,
                                     const std::filesystem::path& path) {
  return exists(path) ? std::optional(keys::Stored(options, key, path)) : std::nullopt;
}

std::string pretty(const Json& json) {
  return json.dump(2) + '\n';
}

}  // namespace vlm
