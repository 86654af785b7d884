// Reads and exports the tokenizer's files.
#pragma once

#include <map>
#include <set>

#include <runtime/kit/chat/settings.hpp>
#include <runtime/kit/tokenizers/config.hpp>
#include <runtime/model.hpp>

#include "keys/keys.h"

namespace language {

struct TokenizerSource {
  rt::Options options;
  std::optional<keys::JsonConfig> config;  // the config.json of model.from
  // transformers' processors look for a chat template in another order than its tokenizers.
  bool is_of_processor = false;
};

// A tokenizer as transformers built it in memory, with all that its class adds to the files.
struct BuiltTokenizer {
  // The top-level keys of tokenizer.json that differ from the file's, or all if there is no file.
  keys::Json parts = keys::Json::object();
  // Spellings by key, such as eos_token, with the class's defaults.
  keys::Json named_tokens = keys::Json::object();
  std::string padding_side{};  // the export keeps it, if it is not empty
};

// What a processor needs in the exported files of its tokenizer.
struct ProcessorNeeds {
  std::string prelude;  // Jinja that goes before a template that takes no lists of parts
  std::string image_token;
};

// This follows an exported prelude, so that reading the export can drop it.
constexpr std::string_view kPreludeEnd = "{{ '' if 'the template for strings follows' }}";

class TokenizerFiles {
 public:
  // Errors name the option `key`.
  TokenizerFiles(TokenizerSource source, const char* key, std::filesystem::path folder,
                 const std::optional<BuiltTokenizer>& built);

  // Returns the id of an added token, and adds the token if it is missing.
  int64_t ensure(const std::string& content);
  std::string added_token(int64_t id) const;
  void describe(rt::chat::Settings& settings) const;
  std::string text() const { return tokens_.dump(); }
  // `end_ids` are the tokens at which generation stops, if they are known.
  void add_to_export(rt::Model& model, const std::set<int64_t>& end_ids,
                     const std::string& chat_template,
                     const std::optional<ProcessorNeeds>& processor) const;

 private:
  void follow_class();
  void check_class() const;
  void read_templates();
  keys::Json exported_config() const;
  void export_generation_config(rt::Model& model, std::set<int64_t> end_ids) const;

  TokenizerSource source_;
  const char* key_;
  std::filesystem::path folder_;
  keys::Json tokens_;  // tokenizer.json, with the other files' additions and overrides
  rt::tokenizers::Config settings_;
  bool is_built_;
  std::string padding_side_;  // the default of the class that the files name, if it is known
  // This is true if the class that the files name would make transformers change the pre-tokenizer.
  bool class_changes_steps_ = false;
  bool may_be_mistral_ = false;  // only then does transformers apply fix_mistral_regex
  std::map<std::string, std::string> templates_;  // by name
  std::string template_origin_;
};

}  // namespace language
