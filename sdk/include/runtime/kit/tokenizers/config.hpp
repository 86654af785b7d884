// tokenizer_config.json, special_tokens_map.json and added_tokens.json, as transformers joins them.
#pragma once

#include <map>
#include <optional>

#include <runtime/kit/tokenizers/text.hpp>

namespace rt::tokenizers {

// Named tokens by their key, such as eos_token.
using NamedTokens = std::map<std::string, std::string>;

// Gives the id of a token among the added_tokens of tokenizer.json's contents. One that is not
// there is added, under the id that the tokenizers library would give it.
int64_t ensure_added(Json& file, const Json& token);

class Config {
 public:
  // Any of the files may be missing. `default_class` counts if they name no tokenizer_class.
  explicit Config(files::Path folder, std::string default_class = "");

  // Refuses another class than these, and any key that may change ids and is not obeyed.
  // `accepted` is model.harmless_keys, where the model reads the tokenizer itself.
  void check(Names classes, const std::optional<std::vector<std::string>>& accepted = {}) const;
  // Refuses a key that is set to something else.
  void expect(const char* key, const Json& wanted) const;

  // Puts the added and the named tokens into `file`, which has the form of tokenizer.json.
  void apply(Json& file);
  // These two need `apply`, which finds the class's default tokens in the vocabulary.
  NamedTokens named_tokens() const;
  int64_t id(const char* key) const;

  // Without "Fast".
  const std::string& class_name() const { return class_name_; }
  bool flag(const char* key, bool absent) const;
  int64_t max_length() const;
  int64_t sentinel_count() const;
  // tokenizer_config.json, with what special_tokens_map.json overrules.
  const Json& values() const { return values_; }
  files::Path path() const { return folder_ / "tokenizer_config.json"; }

 private:
  void read_legacy_files();
  Json given(const char* key) const { return values_.value(key, Json()); }

  files::Path folder_;
  std::string class_name_;
  Json values_ = Json::object();
  std::map<int64_t, Json> listed_;                                // added tokens by id
  std::map<std::string, std::pair<std::string, int64_t>> named_;  // spellings and ids, by key
};

}  // namespace rt::tokenizers
