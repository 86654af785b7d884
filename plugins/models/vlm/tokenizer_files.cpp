#include "tokenizer_files.h"

#include "json_files.h"
#include "tokenizers/text.h"
#include "vlm_inputs/chat.h"

namespace vlm {
namespace {

using files::Path;
using keys::Json;

constexpr int64_t kMaxFileBytes = 1 << 28;
constexpr std::string_view kPreludeEnd = "{{ '' if 'the template for strings follows' }}";

}  // namespace

TokenizerFiles::TokenizerFiles(const Config& config, const char* key, Path folder)
    : config_(config),
      key_(key),
      folder_(std::move(folder)),
      main_(config.source, key, folder_ / "tokenizer.json"),
      tokens_(main_.values()),
      settings_(if_there(config.source, key, folder_ / "tokenizer_config.json")
                    .value_or(main_.with(Json::object()))) {}

int64_t TokenizerFiles::ensure(const std::string& content) {
  int64_t next = 0;
  try {
    for (const Json& id : tokens_.at("model").at("vocab"))
      next = std::max(next, tokenizers::id_of(id) + 1);
    for (const Json& token : tokens_["added_tokens"]) {
      const int64_t id = tokenizers::id_of(token.at("id"));
      if (token.at("content") == content) return id;
      next = std::max(next, id + 1);
    }
    tokens_["added_tokens"].push_back({{"id", next},
                                       {"content", content},
                                       {"single_word", false},
                                       {"lstrip", false},
                                       {"rstrip", false},
                                       {"normalized", false},
                                       {"special", true}});
  } catch (const std::exception& error) {
    main_.refuse(rt::text("is no BPE tokenizer: ", error.what()));
  }
  rt::log("the tokenizer gets the token ", content, ", of the id ", next);
  return next;
}

std::string TokenizerFiles::added_token(int64_t id) const {
  for (const Json& token : tokens_.value("added_tokens", Json())) {
    if (token.contains("id") && token["id"] == id)
      return main_.with(token).get<std::string>("content", "");
  }
  return "";
}

void TokenizerFiles::describe(vlm_inputs::Settings& settings) const {
  settings.tokenizer_path = folder_ / "tokenizer.json";
  settings.bos_token = named_token("bos_token");
  settings.eos_token = named_token("eos_token");
  settings.system_prompt = config_.system_prompt;
  if (const auto format = config_.source.find<std::string>("chat_format")) {
    settings.chat_template = vlm_inputs::built_in_templates().at(*format);
    settings.template_origin = "model.chat_format = " + *format;
  } else {
    read_template(settings);
  }
}

void TokenizerFiles::add_to_export(rt::Model& model, const std::set<int64_t>& end_ids) const {
  Json settings = settings_.values();
  for (const char* elsewhere : {"chat_template", "added_tokens_decoder"}) settings.erase(elsewhere);
  model.add_export_file("tokenizer_config.json", pretty(settings));
  if (const auto names = if_there(config_.source, key_, folder_ / "special_tokens_map.json"))
    model.add_export_file("special_tokens_map.json", pretty(names->values()));

  const auto stored = if_there(config_.source, key_, folder_ / "generation_config.json");
  Json generation = stored ? stored->values() : Json::object();
  generation.erase("_from_model_config");
  std::set<Json> ends(end_ids.begin(), end_ids.end());
  for (const Json& id : generation["eos_token_id"]) ends.insert(id);
  generation["eos_token_id"] = ends;
  if (!ends.empty()) model.add_export_file("generation_config.json", pretty(generation));
}

std::string TokenizerFiles::named_token(const char* name) const {
  const keys::Stored file =
      settings_.find(name) != nullptr
          ? settings_
          : if_there(config_.source, key_, folder_ / "special_tokens_map.json").value_or(settings_);
  const Json* token = file.find(name);
  return token != nullptr && token->is_object() ? file.inner(name).get<std::string>("content", "")
                                                : file.get<std::string>(name, "");
}

// From the first file that has one, in transformers' order.
void TokenizerFiles::read_template(vlm_inputs::Settings& settings) const {
  if (const Path path = folder_ / "chat_template.jinja"; exists(path)) {
    settings.template_origin = path;
    settings.chat_template = tokenizers::checked_text(files::read(path, kMaxFileBytes), path);
    if (const size_t end = settings.chat_template.find(kPreludeEnd); end != std::string::npos)
      settings.chat_template.erase(0, end + kPreludeEnd.size());
    return;
  }
  for (const char* name :
       {"chat_template.json", "processor_config.json", "tokenizer_config.json"}) {
    const auto file = if_there(config_.source, key_, folder_ / name);
    const Json* found = file ? file->find("chat_template") : nullptr;
    if (found == nullptr) continue;
    settings.template_origin = folder_ / name;
    for (const Json& one : *found) {  // a string, or a list of named ones
      if (one.is_string()) settings.chat_template = one;
      if (one.contains("name") && one["name"] == "default")
        settings.chat_template = file->with(one).get<std::string>("template", "");
    }
    return;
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

std::string prelude_for_parts(const std::string& image_token) {
  return rt::text(
      "{% set joined = namespace(turns=[], text='') %}{% for turn in messages %}"
      "{% set joined.text = turn.content if turn.content is string else '' %}"
      "{% for part in turn.content if turn.content is not string %}"
      "{% set joined.text = joined.text + (part.text if part.type == 'text' else ",
      Json(image_token + "\n"),
      ") %}{% endfor %}{% set joined.turns = joined.turns + [{'role': turn.role, 'content': "
      "joined.text}] %}"
      "{% endfor %}{% set messages = joined.turns %}",
      kPreludeEnd);
}

}  // namespace vlm
