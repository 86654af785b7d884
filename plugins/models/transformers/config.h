// The model's config.json, with the user's overrides.
#pragma once

#include "keys/keys.h"

namespace transformers {

struct Config {
  static std::vector<rt::Option> options();
  explicit Config(const rt::Options& options);

  // Returns the repository's Python files by name, if the user trusts them.
  std::map<std::string, std::string> code() const;

  rt::Options source;
  const char* key;  // the option that names the folder
  std::filesystem::path folder;
  keys::JsonConfig stored;
  bool trusts_code;
  keys::Json values;                  // all that the network depends on
  std::vector<std::string> new_keys;  // the overridden keys that the file lacks
};

}  // namespace transformers
