#include "tokenizer_files.h"

#include <runtime/kit/chat/formatter.hpp>
#include <runtime/kit/tokenizers/steps.hpp>

#include "json_files.h"

namespace vlm {
namespace {

using keys::Json;
using rt::files::Path;

constexpr int64_t kMaxFileBytes = 1 << 28;
constexpr std::string_view kPreludeEnd = "{{ '' if 'the template for strings follows' }}";

// Calls `change` for each step of this type among the pre-tokenizers.
void for_each_step(Json& step, const char* type, const std::function<void(Json&)>& change) {
  if (!step.is_object()) return;
  if (step.value("type", "") == type) change(step);
  if (!step.contains("pretokenizers")) return;
  for (Json& inner : step["pretokenizers"]) for_each_step(inner, type, change);
}

}  // namespace

TokenizerFiles::TokenizerFiles(const Config& config, const char* key, Path folder)
    : config_(config),
      key_(key),
      folder_(std::move(folder)),
      main_(config.source, key, folder_ / "tokenizer.json"),
      tokens_(main_.values()),
      settings_(folder_) {
  rt::tokenizers::with_file_context(folder_ / "tokenizer.json", [&] {
    settings_.apply(tokens_);
    follow_class();
  });
  read_templates();
}

// Some of transformers' classes build their pre-tokenizer from keys of tokenizer_config.json. For
// some model types, AutoTokenizer ignores the class that is named there.
void TokenizerFiles::follow_class() {
  const auto model = open_if_exists(config_.source, key_, folder_ / "config.json");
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
  } else if (!takes_file && rt::tokenizers::is_among(
                                name, {"GPT2Tokenizer", "GPTNeoXTokenizer", "Qwen2Tokenizer"})) {
    for_each_step(tokens_["pre_tokenizer"], "ByteLevel", [&](Json& step) {
      step["add_prefix_space"] = settings_.flag("add_prefix_space", false);
    });
  }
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
    if (token.contains("id") && token["id"] == id)
      return main_.with(token).get<std::string>("content", "");
  }
  return "";
}

void TokenizerFiles::describe(rt::chat::Settings& settings) const {
  settings.tokenizer_path = folder_ / "tokenizer.json";
  settings.named_tokens = settings_.named_tokens();
  settings.system_prompt = config_.system_prompt;
  if (const auto format = config_.source.find<std::string>("chat_format")) {
    settings.chat_template = rt::chat::built_in_templates().at(*format);
    settings.template_origin = "model.chat_format = " + *format;
  } else if (templates_.contains("default")) {
    settings.chat_template = templates_.at("default");
    settings.template_origin = template_origin_;
  }
  try {
    settings_.check({"TokenizersBackend", "PreTrainedTokenizer", "LlamaTokenizer",
                     "CodeLlamaTokenizer", "Qwen2Tokenizer", "GPT2Tokenizer", "GPTNeoXTokenizer"},
                    config_.source.find<std::vector<std::string>>("harmless_keys")
                        .value_or(std::vector<std::string>()));
    // The fixed regex distinguishes upper from lower case. A tokenizer that already has it needs no
    // fix.
    if (may_be_mistral_ &&
        tokens_.value("pre_tokenizer", Json()).dump().find("p{Lu}") == std::string::npos)
      settings_.expect("fix_mistral_regex", false);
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
  // Every release of transformers has this class, which takes tokenizer.json as it is.
  if (class_changes_steps_) {
    settings["tokenizer_class"] = "PreTrainedTokenizerFast";
    settings.emplace("padding_side", "left");  // Llama's default
  }
  return settings;
}

void TokenizerFiles::add_to_export(rt::Model& model, const std::set<int64_t>& end_ids,
                                   const std::string& chat_template, int64_t image_id) const {
  Json settings = exported_config();
  if (config_.vision && chat_template == rt::chat::built_in_templates().at("plain"))
    settings["image_token"] = added_token(image_id);
  std::map<std::string, std::string> templates = templates_;
  if (!chat_template.empty()) templates["default"] = chat_template;
  if (templates.size() > templates.count("default")) {
    for (const auto& [name, text] : templates)
      settings["chat_template"].push_back({{"name", name}, {"template", text}});
  }
  // chat_template.jinja would hide that list from a tokenizer, but a processor reads only this
  // file.
  if (templates.contains("default") && (config_.vision || templates.size() == 1))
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
  const auto weights = config_.path ? std::optional(keys::folder_of(*config_.path)) : std::nullopt;
  auto stored = open_if_exists(config_.source, key_, folder_ / "generation_config.json");
  if (!stored && weights)
    stored = open_if_exists(config_.source, "from", *weights / "generation_config.json");
  Json generation = stored ? stored->values() : Json::object();
  generation.erase("_from_model_config");
  // Without that file, transformers takes these from config.json.
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
    if (stored || !config_.stored) break;
    const keys::JsonConfig decoder = config_.stored->inner("text_config");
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
  if (!config_.is_whole) std::ranges::rotate(names, names.begin() + 2);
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
    const keys::JsonConfig file(config_.source, key_, path);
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

std::optional<TokenizerFiles> find_tokenizer(const Config& config) {
  if (const auto named = config.source.find<std::string>("tokenizer"))
    return TokenizerFiles(config, "tokenizer",
                          std::filesystem::exists(*named) ? keys::folder_of(*named) : Path(*named));
  if (config.path && exists(keys::folder_of(*config.path) / "tokenizer.json"))
    return TokenizerFiles(config, "from", keys::folder_of(*config.path));
  return std::nullopt;
}

std::string prelude_for_parts(const rt::chat::Settings& settings, const TokenizerFiles& tokenizer) {
  const auto quoted = [&](int64_t id) {
    return Json(tokenizer.added_token(settings.images.start_id) + tokenizer.added_token(id) +
                tokenizer.added_token(settings.images.end_id) + "\n");
  };
  const int64_t video = settings.videos.token_id;
  return rt::text(
      "{% set joined = namespace(turns=[], text='') %}{% for turn in messages %}"
      "{% set joined.text = turn.content if turn.content is string else '' %}"
      "{% for part in turn.content if turn.content is not string %}"
      "{% set joined.text = joined.text + (part.text if part.type == 'text' else ",
      video >= 0 ? rt::text(quoted(video), " if part.type == 'video' else ") : "",
      quoted(settings.images.token_id),
      ") %}{% endfor %}{% set joined.turns = joined.turns + [dict(turn, content=joined.text)] %}"
      "{% endfor %}{% set messages = joined.turns %}",
      kPreludeEnd);
}

}  // namespace vlm
