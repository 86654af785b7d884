// Combines tokenizer_config.json, special_tokens_map.json and added_tokens.json, as transformers
// does.
#pragma once

#include <map>
#include <optional>

#include <runtime/kit/tokenizers/text.hpp>

namespace rt::tokenizers {

// Maps a key such as eos_token to its token.
using NamedTokens = std::map<std::string, std::string>;

// Returns the id of an added token in `file`, a parsed tokenizer.json. A missing token is added,
// with the id that the tokenizers library would give it.
int64_t ensure_added(Json& file, const Json& token);

class Config {
 public:
  // Any of the files may be missing. `default_class` applies if they name no tokenizer_class.
  explicit Config(files::Path folder, std::string default_class = "");

  // Refuses any other class, and any unsupported key that may change the ids. `accepted` is
  // model.harmless_keys, if the caller has that option.
  void check(Names classes, const std::optional<std::vector<std::string>>& accepted = {}) const;
  // Refuses only what changes the ids when a tokenizer is called, whatever its class has built.
  void check_calls() const;
  // Refuses the key if it has any other value.
  void expect(const char* key, const Json& wanted) const;

  // Says that the file for `apply` is what transformers built from this folder, so that it already
  // has the added tokens. `named_tokens` maps keys such as eos_token to the spellings that
  // transformers resolved, which replace the class's defaults and override the files.
  void mark_built(const Json& named_tokens);
  // Puts the added and the named tokens into `file`, which has the form of tokenizer.json.
  void apply(Json& file);
  // Call `apply` before these two, since it finds the class's default tokens in the vocabulary.
  NamedTokens named_tokens() const;
  int64_t id(const char* key) const;

  // The name has no "Fast" suffix.
  const std::string& class_name() const { return class_name_; }
  bool flag(const char* key, bool absent) const;
  int64_t max_length() const;
  int64_t sentinel_count() const;
  // Returns tokenizer_config.json, with the overrides from special_tokens_map.json.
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
