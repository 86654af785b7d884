// Reads and exports the tokenizer's files.
#pragma once

#include <map>
#include <set>

#include <runtime/kit/chat/settings.hpp>
#include <runtime/kit/tokenizers/config.hpp>

#include "config.h"

namespace vlm {

class TokenizerFiles {
 public:
  TokenizerFiles(const Config& config, const char* key, std::filesystem::path folder);

  // Returns the id of an added token, and adds the token if it is missing.
  int64_t ensure(const std::string& content);
  std::string added_token(int64_t id) const;
  void describe(rt::chat::Settings& settings) const;
  std::string text() const { return tokens_.dump(); }
  // `end_ids` are the tokens at which generation stops, if they are known.
  void add_to_export(rt::Model& model, const std::set<int64_t>& end_ids,
                     const std::string& chat_template, int64_t image_id) const;

 private:
  void follow_class();
  void read_templates();
  keys::Json exported_config() const;
  void export_generation_config(rt::Model& model, std::set<int64_t> end_ids) const;

  const Config& config_;
  const char* key_;
  std::filesystem::path folder_;
  keys::JsonConfig main_;
  keys::Json tokens_;  // tokenizer.json, with the other files' additions and overrides
  rt::tokenizers::Config settings_;
  // This is true if the class that the files name would make transformers change the pre-tokenizer.
  bool class_changes_steps_ = false;
  bool may_be_mistral_ = false;  // only then does transformers apply fix_mistral_regex
  std::map<std::string, std::string> templates_;  // by name
  std::string template_origin_;
};

std::optional<TokenizerFiles> find_tokenizer(const Config& config);

// Returns Jinja that joins the lists of parts that transformers' processors pass into the strings
// that a text-only template expects.
std::string prelude_for_parts(const rt::chat::Settings& settings, const TokenizerFiles& tokenizer);

}  // namespace vlm
