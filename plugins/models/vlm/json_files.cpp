#include "json_files.h"

namespace vlm {

std::optional<keys::Stored> if_there(const rt::Options& options, const char* key,
                                     const std::filesystem::path& path) {
  return exists(path) ? std::optional(keys::Stored(options, key, path)) : std::nullopt;
}

std::string pretty(const keys::Json& json) {
  return json.dump(2) + '\n';
}

}  // namespace vlm
