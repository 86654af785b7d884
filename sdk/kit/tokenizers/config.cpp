#include <algorithm>
#include <optional>

#include <runtime/kit/tokenizers/config.hpp>
#include <runtime/kit/tokenizers/model.hpp>

namespace rt::tokenizers {
namespace {

constexpr const char* kListed = "added_tokens_decoder";
constexpr int64_t kMaxSentinels = 1 << 16;

const Names kTokenGroups{"additional_special_tokens", "extra_special_tokens",
                         "model_specific_special_tokens"};

// The code that reads these keys either applies or refuses their values.
const Names kRead{kListed,     "tokenizer_class",   "chat_template",   "add_prefix_space",
                  "legacy",    "fix_mistral_regex", "padding_side",    "truncation_side",
                  "extra_ids", "model_max_length",  "sp_model_kwargs", "split_special_tokens",
                  "auto_map",  "init_inputs"};

const Names kHarmless{
    // transformers ignores these for the supported classes.
    "add_bos_token", "add_eos_token", "do_lower_case", "use_default_system_prompt", "suffix_first",
    // Each call of a tokenizer sets its truncation, its padding and what it returns.
    "max_len", "max_length", "stride", "truncation", "truncation_strategy", "padding",
    "pad_to_multiple_of", "pad_token_type_id", "model_input_names", "return_tensors",
    "return_token_type_ids", "trim_offsets",
    // A processor passes its image settings to the tokenizer too, which saves them.
    "min_pixels", "max_pixels",
    // These are for decoding.
    "clean_up_tokenization_spaces", "spaces_between_special_tokens", "errors", "response_schema",
    "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output",
    // These record how the tokenizer was loaded or saved.
    "name_or_path", "_name_or_path", "special_tokens_map_file", "tokenizer_file", "vocab_file",
    "merges_file", "full_tokenizer_file", "processor_class", "backend", "is_local",
    "local_files_only", "from_slow", "use_fast", "fast_tokenizer", "trust_remote_code", "revision",
    "cache_dir", "_commit_hash", "_from_auto", "transformers_version", "model_type", "vocab_size",
    "device_map", "torch_dtype", "dtype", "use_auth_token", "unsloth_fixed", "bos_token_id",
    "eos_token_id", "pad_token_id", "unk_token_id"};

NamedTokens default_tokens(const std::string& class_name) {
  const std::string end = "<|endoftext|>";
  if (class_name.ends_with("LlamaTokenizer"))
    return {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
  if (class_name == "T5Tokenizer")
    return {{"pad_token", "<pad>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
  if (!is_among(class_name, {"Qwen2Tokenizer", "CLIPTokenizer", "GPT2Tokenizer"})) return {};
  NamedTokens tokens{{"eos_token", end}, {"unk_token", end}};
  tokens[class_name == "GPT2Tokenizer" ? "bos_token" : "pad_token"] = end;
  if (class_name == "CLIPTokenizer") tokens["bos_token"] = "<|startoftext|>";
  return tokens;
}

bool names_a_token(const std::string& key, const Json& value) {
  return key.ends_with("_token") && key != "use_auth_token" &&
         (value.is_string() || value.is_object());
}

// Completes a token, given as a string or a partial object, with every flag that tokenizer.json
// needs.
Json as_added(const Json& given, bool is_special) {
  Json token = given.is_string() ? Json{{"content", given}} : given;
  token.erase("__type");
  is_special = is_special || token.value("special", false);
  token["special"] = is_special;
  token.emplace("normalized", !is_special);
  for (const char* flag : {"single_word", "lstrip", "rstrip"}) token.emplace(flag, false);
  return token;
}

// An editable view of the added tokens of a tokenizer.json.
class Vocabulary {
 public:
  explicit Vocabulary(Json& file)
      : added_(file["added_tokens"]), pieces_(file.at("model").at("vocab")) {
    if (pieces_.is_array()) listed_ids_ = vocabulary_of(file.at("model"));
    if (pieces_.is_array()) next_ = std::ssize(pieces_);
    for (auto id = pieces_.begin(); pieces_.is_object() && id != pieces_.end(); ++id)
      next_ = std::max(next_, id_of(*id) + 1);
    // The tokenizers library assigns these ids itself, whatever the file says.
    for (const Json& token : std::exchange(added_, Json::array()))
      put_at(id_of(token.at("id")), as_added(token, false), "added_tokens");
  }

  Json* find(const std::string& spelling) {
    const auto place = places_.find(spelling);
    return place != places_.end() ? &added_[place->second] : nullptr;
  }

  // Looks only in the model's vocabulary, without the added tokens.
  std::optional<int64_t> piece_id(const std::string& spelling) const {
    if (pieces_.is_object())
      return pieces_.contains(spelling) ? std::optional(id_of(pieces_[spelling])) : std::nullopt;
    const auto found = listed_ids_.find(spelling);
    return found != listed_ids_.end() ? std::optional(found->second) : std::nullopt;
  }

  Json& ensure(const Json& token) {
    const std::string spelling = token.at("content");
    if (Json* known = find(spelling)) return *known;
    const int64_t id = piece_id(spelling).value_or(next_);
    next_ = std::max(next_, id + 1);
    places_[spelling] = added_.size();
    Json& added = added_.emplace_back(token);
    added["id"] = id;
    return added;
  }

  void put_at(int64_t id, Json token, const char* origin) {
    token.erase("id");
    Json& added = ensure(token);
    if (added["id"] != id) {
      rt::refuse(origin, " gives ", token.at("content"), " the id ", id,
                 ", but the vocabulary gives it ", added["id"], "; make them agree");
    }
    added.update(token);
  }

 private:
  Json& added_;
  const Json& pieces_;
  TokenIds listed_ids_;  // an index of pieces_, if that is a list
  std::map<std::string, size_t> places_;
  int64_t next_ = 0;
};

}  // namespace

int64_t ensure_added(Json& file, const Json& token) {
  return Vocabulary(file).ensure(as_added(token, true)).at("id");
}

Config::Config(files::Path folder, std::string default_class)
    : folder_(std::move(folder)), class_name_(std::move(default_class)) {
  if (exists(path())) {
    with_json(path(), [&](const Json& file) {
      values_ = file.get<Json::object_t>();
      if (!given("tokenizer_class").is_null()) class_name_ = given("tokenizer_class");
      for (const auto& [number, token] : values_.value(kListed, Json::object_t()))
        listed_[id_of(Json::parse(number))] = as_added(token, false);
    });
  }
  if (class_name_.ends_with("Fast")) class_name_.resize(class_name_.size() - 4);
  if (!values_.contains(kListed)) read_legacy_files();
}

// transformers reads these only if the config lists no added tokens, and they then override it.
void Config::read_legacy_files() {
  if (const files::Path names = folder_ / "special_tokens_map.json"; exists(names)) {
    with_json(names, [&](const Json& file) {
      for (const auto& [key, value] : file.get_ref<const Json::object_t&>()) {
        if (!key.ends_with("_token") && !is_among(key, kTokenGroups))
          rt::refuse("it has the key ", Json(key), ", which names no token; remove it");
        if (!value.is_array() || !values_[key].is_array()) values_[key] = value;
        for (const Json& token : value.is_array() ? value : Json::array()) {
          if (std::count(values_[key].begin(), values_[key].end(), token) == 0)
            values_[key].push_back(token);
        }
      }
    });
  }
  if (const files::Path added = folder_ / "added_tokens.json"; exists(added)) {
    with_json(added, [&](const Json& file) {
      for (const auto& [spelling, id] : file.get_ref<const Json::object_t&>())
        listed_[id_of(id)] = spelling;
    });
  }
}

void Config::check(Names classes, const std::optional<std::vector<std::string>>& accepted) const {
  if (!class_name_.empty() && !is_among(class_name_, classes)) {
    rt::refuse(path().string(), " has tokenizer_class = ", given("tokenizer_class"),
               ", expected one of ", Json(std::vector(classes)));
  }
  for (const auto& [key, value] : values_.items()) {
    if (value.is_null() || names_a_token(key, value) || is_among(key, kTokenGroups) ||
        is_among(key, kRead) || is_among(key, kHarmless) ||
        (accepted && std::ranges::count(*accepted, key) > 0))
      continue;
    rt::refuse(path().string(), " has the unknown key ", Json(key), "; if it changes no ids, ",
               accepted ? "list it in model.harmless_keys" : "remove it");
  }
  expect("sp_model_kwargs", Json::object());
  expect("init_inputs", Json::array());
  check_calls();
}

void Config::check_calls() const {
  expect("split_special_tokens", false);
  if (given("auto_map").is_array() || given("auto_map").contains("AutoTokenizer"))
    rt::refuse(path().string(), " names custom Python code in auto_map, which is never run; ",
               "remove that key if tokenizer.json gives the same ids");
}

void Config::expect(const char* key, const Json& wanted) const {
  if (const Json value = given(key); !value.is_null() && value != wanted)
    rt::refuse(path().string(), " has ", key, " = ", value, ", but only ", wanted, " is supported");
}

void Config::mark_built(const Json& named_tokens) {
  values_.update(named_tokens);
  listed_.clear();
  class_name_.clear();
}

void Config::apply(Json& file) {
  Vocabulary vocabulary(file);
  std::map<std::string, Json> named;
  Json unnamed = Json::array();
  for (const auto& [key, value] : values_.items()) {
    if (names_a_token(key, value)) named[key] = as_added(value, true);
    if (!is_among(key, kTokenGroups)) continue;
    for (const auto& [name, token] : value.items())
      (value.is_object() ? named[name] : unnamed.emplace_back()) = as_added(token, true);
  }
  const auto is_unnamed_special = [&](const Json& spelling) {
    return std::ranges::any_of(unnamed,
                               [&](const Json& one) { return one.at("content") == spelling; });
  };
  for (const auto& [id, token] : listed_) {
    if (token.is_object()) {
      vocabulary.put_at(id, token, "added_tokens_decoder in tokenizer_config.json");
    } else {  // tokenizer.json's flags win over those of added_tokens.json
      const Json* known = vocabulary.find(token);
      vocabulary.put_at(id, known != nullptr ? *known : as_added(token, is_unnamed_special(token)),
                        "added_tokens.json");
    }
  }
  for (const auto& [key, spelling] : default_tokens(class_name_)) {
    if (!values_.contains(key) &&
        (vocabulary.find(spelling) != nullptr || vocabulary.piece_id(spelling)))
      named[key] = as_added(spelling, true);
  }
  // New tokens are numbered in this order.
  std::vector<std::string> keys{"bos_token", "eos_token", "unk_token", "sep_token",
                                "pad_token", "cls_token", "mask_token"};
  for (const auto& [key, token] : named) keys.push_back(key);
  for (const std::string& key : keys) {
    if (!named.contains(key)) continue;
    Json& added = vocabulary.ensure(named[key]);
    added["special"] = true;
    named_[key] = {added.at("content"), added.at("id")};
  }
  for (const Json& token : unnamed) vocabulary.ensure(token);
}

NamedTokens Config::named_tokens() const {
  NamedTokens tokens;
  for (const auto& [key, token] : named_) tokens[key] = token.first;
  return tokens;
}

int64_t Config::id(const char* key) const {
  const auto found = named_.find(key);
  if (found != named_.end()) return found->second.second;
  rt::refuse(folder_.string(), " has no ", key, ", such as ", default_tokens(class_name_)[key],
             "; name the text encoder's own tokenizer");
}

bool Config::flag(const char* key, bool absent) const {
  const Json value = given(key);
  if (!value.is_null() && !value.is_boolean())
    rt::refuse(path().string(), " has ", key, " = ", value, ", expected true or false");
  return value.is_null() ? absent : value.get<bool>();
}

// A tokenizer with no limit saves 10^30.
int64_t Config::max_length() const {
  const Json length = given("model_max_length");
  return length.is_number() ? static_cast<int64_t>(std::clamp<double>(length, 2, INT32_MAX))
                            : INT32_MAX;
}

int64_t Config::sentinel_count() const {
  const Json count = given("extra_ids");
  if (count.is_null()) return 100;
  if (!count.is_number_unsigned() || count > kMaxSentinels)
    rt::refuse(path().string(), " has extra_ids = ", count, ", expected 0 to ", kMaxSentinels);
  return count;
}

}  // namespace rt::tokenizers
