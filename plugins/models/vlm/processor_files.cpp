#include "processor_files.h"

#include <runtime/kit/chat.hpp>

#include "tokenizer_files.h"

namespace vlm {
namespace {

using keys::Json;

// Without a tokenizer, the tokens get the vocabulary's last ids.
void choose_vision_tokens(Config& config, std::optional<TokenizerFiles>& tokenizer) {
  int64_t& size = config.decoder.vocab_size;
  const int64_t stored_size = size;
  const std::vector<Vision::Token> tokens = config.vision->tokens();
  for (int64_t spare = size; const auto& [content, id, key] : tokens) {
    if (*id >= 0) continue;
    *id = tokenizer ? tokenizer->ensure(content) : std::max<int64_t>(--spare, 0);
    size = std::max(size, *id + 1);
  }
  config.added_rows = size - stored_size;
  const std::vector<int64_t> placeholders = config.vision->placeholders();
  for (const auto& [content, id, key] : tokens) {
    const int64_t uses = std::ranges::count(placeholders, *id);
    if (uses > 0 && *id >= size)
      config.source.refuse(key, "got ", *id, ", expected below the vocabulary's ", size);
    if (uses > 1) config.source.refuse(key, "images and videos both have the id ", *id);
  }
}

// This builds the tokenizer, to find which token ends an answer in the chat template.
void export_files(rt::Model& model, const rt::Blueprint& blueprint, const Config& config,
                  const TokenizerFiles& tokenizer, const rt::chat::Settings& settings) {
  std::string chat_template = settings.chat_template;
  std::set<int64_t> end_ids;
  try {
    const rt::chat::Processor processor(blueprint);
    end_ids = processor.formatter.end_ids();
    for (const int64_t id : end_ids)
      model.add_property(rt::text("output.end_token.", id).c_str(), processor.tokenizer.token(id));
    if (config.vision && !processor.formatter.takes_parts())
      chat_template.insert(0, prelude_for_parts(settings, tokenizer));
  } catch (const rt::Error& error) {
    // Tokenized data needs no chat template, and a dataset that needs one reports this error
    // itself.
    if (!chat_template.empty())
      rt::log("the chat template is exported as it is, and not run: ", error.what());
  }
  tokenizer.add_to_export(model, end_ids, chat_template, settings.images.token_id);
  if (config.vision) config.vision->export_processor(model, settings, tokenizer);
}

}  // namespace

void read_processor_files(rt::Model& model, const rt::Blueprint& blueprint, Config& config) {
  std::optional<TokenizerFiles> tokenizer = find_tokenizer(config);
  rt::chat::Settings settings;
  if (config.vision) {
    choose_vision_tokens(config, tokenizer);
    config.vision->describe(settings);
    std::string reserved;
    for (const int64_t id : config.vision->placeholders()) reserved += rt::text(id, " ");
    model.add_property("input_ids.reserved", reserved);
  }
  if (!tokenizer) return;
  tokenizer->describe(settings);
  const std::string tokens = tokenizer->text();
  model.add_property(rt::chat::kTokenizerProperty, tokens);
  model.add_export_file("tokenizer.json", tokens);
  model.add_property(rt::chat::kSettingsProperty,
                     Json(settings).dump(-1, ' ', false, Json::error_handler_t::replace));
  // Sampling and preparing export nothing.
  if (model.task().empty()) export_files(model, blueprint, config, *tokenizer, settings);
}

}  // namespace vlm
