// The model's config.json, with the user's overrides.
#pragma once

#include <runtime/kit/files/hash.hpp>

#include "keys/keys.h"

namespace transformers {

inline std::string hexadecimal(const rt::files::Hash& hash) {
  return rt::text(std::hex, hash.value());
}

struct Config {
  static std::vector<rt::Option> options();
  explicit Config(const rt::Options& options);

  rt::Options source;
  const char* key;  // the option that names the folder
  std::filesystem::path folder;
  keys::JsonConfig stored;
  bool trusts_code;
  // These are the repository's Python files by name, if the user trusts them.
  std::map<std::string, std::string> code;
  std::string tokenizer_hash;         // of the files from which transformers builds the tokenizer
  keys::Json values;                  // all that the network depends on
  std::vector<std::string> new_keys;  // the overridden keys that the file lacks
};

}  // namespace transformers
