#include "language/tokenizer_files.h"

#include <runtime/kit/chat/formatter.hpp>
#include <runtime/kit/tokenizers/steps.hpp>

#include "language/json_files.h"

namespace language {
namespace {

using keys::Json;
using rt::files::Path;

constexpr int64_t kMaxFileBytes = 1 << 28;

// Calls `change` for each step of this type among the pre-tokenizers.
void for_each_step(Json& step, const char* type, const std::function<void(Json&)>& change) {
  if (!step.is_object()) return;
  if (step.value("type", "") == type) change(step);
  if (!step.contains("pretokenizers")) return;
  for (Json& inner : step["pretokenizers"]) for_each_step(inner, type, change);
}

Json read_tokens(const rt::Options& options, const char* key, const Path& path,
                 const std::optional<BuiltTokenizer>& built) {
  const bool is_replaced = built && built->parts.contains("model") && !exists(path);
  Json tokens = is_replaced ? Json::object() : keys::JsonConfig(options, key, path).values();
  if (built) tokens.update(built->parts);
  return tokens;
}

}  // namespace

TokenizerFiles::TokenizerFiles(TokenizerSource source, const char* key, Path folder,
                               const std::optional<BuiltTokenizer>& built)
    : source_(std::move(source)),
      key_(key),
      folder_(std::move(folder)),
      tokens_(read_tokens(source_.options, key, folder_ / "tokenizer.json", built)),
      settings_(folder_),
      is_built_(built.has_value()) {
  if (built) {
    settings_.mark_built(built->named_tokens);
    padding_side_ = built->padding_side;
  }
  rt::tokenizers::with_file_context(folder_ / "tokenizer.json", [&] {
    settings_.apply(tokens_);
    if (!built) follow_class();
  });
  read_templates();
}

// Some of transformers' classes build their pre-tokenizer from keys of tokenizer_config.json. For
// some model types, AutoTokenizer ignores the class that is named there.
void TokenizerFiles::follow_class() {
  const auto model = open_if_exists(source_.options, key_, folder_ / "config.json");
  const std::string type = model ? model->get<std::string>("model_type", "") : "";
  const std::string& name = settings_.class_name();
  const bool takes_file = rt::tokenizers::is_among(type, {"mistral", "llava", "pixtral"});
  may_be_mistral_ = takes_file || type.empty();
  if (name.ends_with("LlamaTokenizer")) {
    const bool is_legacy = name == "LlamaTokenizer" && settings_.flag("legacy", false);
    const char* scheme = is_legacy ? "always" : "first";
    const Json step{{"type", "Metaspace"},
                    {"replacement", "▁"},
                    {"prepend_scheme", settings_.flag("add_prefix_space", true) ? scheme : "never"},
                    {"split", false}};
    // A byte-level vocabulary has no ▁, so there the class is merely misnamed.
    if (!takes_file && !rt::tokenizers::is_byte_level(tokens_))
      tokens_.update({{"normalizer", nullptr}, {"pre_tokenizer", step}});
    class_changes_steps_ = !tokens_["normalizer"].is_null() || tokens_["pre_tokenizer"] != step;
    padding_side_ = "left";
  } else if (!takes_file && rt::tokenizers::is_among(
                                name, {"GPT2Tokenizer", "GPTNeoXTokenizer", "Qwen2Tokenizer"})) {
    for_each_step(tokens_["pre_tokenizer"], "ByteLevel", [&](Json& step) {
      step["add_prefix_space"] = settings_.flag("add_prefix_space", false);
    });
  }
}

void TokenizerFiles::check_class() const {
  settings_.check({"TokenizersBackend", "PreTrainedTokenizer", "LlamaTokenizer",
                   "CodeLlamaTokenizer", "Qwen2Tokenizer", "GPT2Tokenizer", "GPTNeoXTokenizer"},
                  source_.options.find<std::vector<std::string>>("harmless_keys")
                      .value_or(std::vector<std::string>()));
  // The fixed regex distinguishes upper from lower case. A tokenizer that already has it needs no
  // fix.
  if (may_be_mistral_ &&
      tokens_.value("pre_tokenizer", Json()).dump().find("p{Lu}") == std::string::npos)
    settings_.expect("fix_mistral_regex", false);
}

int64_t TokenizerFiles::ensure(const std::string& content) {
  const size_t before = tokens_["added_tokens"].size();
  const int64_t id = rt::tokenizers::ensure_added(tokens_, content);
  if (tokens_["added_tokens"].size() > before)
    rt::log("the tokenizer gets the token ", content, ", of the id ", id);
  return id;
}

std::string TokenizerFiles::added_token(int64_t id) const {
  for (const Json& token : tokens_.value("added_tokens", Json())) {
    if (token.contains("id") && token["id"] == id) return token.at("content");
  }
  return "";
}

void TokenizerFiles::describe(rt::chat::Settings& settings) const {
  settings.tokenizer_path = folder_ / "tokenizer.json";
  settings.named_tokens = settings_.named_tokens();
  settings.system_prompt = read_system_prompt(source_.options, source_.config);
  if (const auto format = source_.options.find<std::string>("chat_format")) {
    settings.chat_template = rt::chat::built_in_templates().at(*format);
    settings.template_origin = "model.chat_format = " + *format;
  } else if (templates_.contains("default")) {
    settings.chat_template = templates_.at("default");
    settings.template_origin = template_origin_;
  }
  try {
    is_built_ ? settings_.check_calls() : check_class();
  } catch (const rt::Error& error) {
    settings.refusal = error.what();
  }
}

// The exported config lists every added token, so that no other file can override it.
Json TokenizerFiles::exported_config() const {
  Json settings = settings_.values();
  settings.erase("use_auth_token");  // a secret, which old releases of transformers saved
  for (const char* elsewhere : {"chat_template", "tokenizer_file", "special_tokens_map_file"})
    settings.erase(elsewhere);
  for (const auto& [key, token] : settings_.named_tokens()) settings[key] = token;
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    if (!settings.contains(key)) continue;
    for (Json& token : settings[key]) token = token.is_object() ? Json(token.at("content")) : token;
  }
  Json& listed = settings["added_tokens_decoder"] = Json::object();
  for (Json token : tokens_.at("added_tokens")) {
    const std::string id = token.at("id").dump();
    token.erase("id");
    listed[id] = token;
  }
  // Every release of transformers has this class, which takes tokenizer.json as it is and needs no
  // other vocabulary file. Whether AutoTokenizer obeys any other name depends on config.json, which
  // adapters lack, and even on the repository's name.
  if (is_built_ || class_changes_steps_) {
    settings["tokenizer_class"] = "PreTrainedTokenizerFast";
    if (!padding_side_.empty()) settings.emplace("padding_side", padding_side_);
  }
  // In transformers 4 that class also returns token_type_ids, which generate() refuses.
  if (is_built_)
    settings.emplace("model_input_names", Json::array({"input_ids", "attention_mask"}));
  return settings;
}

void TokenizerFiles::add_to_export(rt::Model& model, const std::set<int64_t>& end_ids,
                                   const std::string& chat_template,
                                   const std::optional<ProcessorNeeds>& processor) const {
  Json settings = exported_config();
  if (processor && chat_template == rt::chat::built_in_templates().at("plain"))
    settings["image_token"] = processor->image_token;
  std::map<std::string, std::string> templates = templates_;
  if (!chat_template.empty()) templates["default"] = chat_template;
  if (templates.size() > templates.count("default")) {
    for (const auto& [name, text] : templates)
      settings["chat_template"].push_back({{"name", name}, {"template", text}});
  }
  // chat_template.jinja would hide that list from a tokenizer, but a processor reads only this
  // file.
  if (templates.contains("default") && (processor || templates.size() == 1))
    model.add_export_file("chat_template.jinja", templates.at("default"));
  model.add_export_file("tokenizer_config.json", pretty(settings));

  Json names = settings_.named_tokens(), added = Json::object();
  if (settings.contains("additional_special_tokens"))
    names["additional_special_tokens"] = settings["additional_special_tokens"];
  for (const Json& token : tokens_.at("added_tokens")) added[token.at("content")] = token.at("id");
  for (const auto& [name, values] :
       {std::pair("special_tokens_map.json", &names), {"added_tokens.json", &added}}) {
    if (exists(folder_ / name)) model.add_export_file(name, pretty(*values));
  }
  for (const char* name : {"vocab.json", "merges.txt"}) {
    if (exists(folder_ / name))
      model.add_export_file(name, rt::files::read(folder_ / name, kMaxFileBytes));
  }
  export_generation_config(model, end_ids);
}

void TokenizerFiles::export_generation_config(rt::Model& model, std::set<int64_t> end_ids) const {
  const auto weights = source_.options.find<std::string>("from");
  auto stored = open_if_exists(source_.options, key_, folder_ / "generation_config.json");
  if (!stored && weights)
    stored = open_if_exists(source_.options, "from",
                            keys::folder_of(*weights) / "generation_config.json");
  Json generation = stored ? stored->values() : Json::object();
  generation.erase("_from_model_config");
  // Without that file, transformers takes these from config.json.
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
    if (stored || !source_.config) break;
    const keys::JsonConfig decoder = source_.config->inner("text_config");
    if (const Json* ids = decoder.find(key)) generation[key] = *ids;
  }
  if (settings_.named_tokens().contains("eos_token")) end_ids.insert(settings_.id("eos_token"));
  std::set<Json> ends(end_ids.begin(), end_ids.end());
  for (const Json& id : generation["eos_token_id"]) ends.insert(id);
  generation["eos_token_id"] = ends;
  if (!ends.empty()) model.add_export_file("generation_config.json", pretty(generation));
}

// Reads the first file that has templates, in the search order of transformers' processors or
// tokenizers.
void TokenizerFiles::read_templates() {
  const auto text_of = [](const Path& path) {
    return rt::tokenizers::checked_text(rt::files::read(path, kMaxFileBytes), path);
  };
  std::vector<const char*> names{"processor_config.json", "chat_template.json",
                                 "chat_template.jinja", "tokenizer_config.json"};
  if (!source_.is_of_processor) std::ranges::rotate(names, names.begin() + 2);
  for (const char* name : names) {
    const Path path = folder_ / name;
    if (!templates_.empty() || !exists(path)) continue;
    template_origin_ = path;
    if (path.extension() == ".jinja") {
      std::string& text = templates_["default"] = text_of(path);
      if (const size_t end = text.find(kPreludeEnd); end != std::string::npos)
        text.erase(0, end + kPreludeEnd.size());
      continue;
    }
    const keys::JsonConfig file(source_.options, key_, path);
    for (const Json& one : file.get("chat_template", Json())) {  // one string, or named templates
      if (one.is_string()) templates_["default"] = one;
      if (one.contains("name"))
        templates_[file.with(one).get<std::string>("name", "")] =
            file.with(one).get<std::string>("template", "");
    }
  }
  if (const Path further = folder_ / "additional_chat_templates"; is_directory(further)) {
    for (const Path& path : rt::files::in_folder(further, {".jinja"}))
      templates_.emplace(path.stem(), text_of(path));
  }
}

}  // namespace language
