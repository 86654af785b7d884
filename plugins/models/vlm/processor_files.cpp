#include "processor_files.h"

#include <runtime/kit/chat.hpp>

#include "image_files.h"
#include "tokenizer_files.h"

namespace vlm {
namespace {

using keys::Json;

void choose_image_tokens(Config& config, std::optional<TokenizerFiles>& tokenizer) {
  int64_t& size = config.decoder.vocab_size;
  if (config.image_token_index < 0 && !tokenizer) config.image_token_index = size - 1;
  if (config.image_token_index < 0) {
    const bool is_pixtral = config.vision->is_pixtral();
    int64_t last = config.image_token_index = tokenizer->ensure(is_pixtral ? "[IMG]" : "<image>");
    for (const char* token : {rt::chat::kRowBreak, rt::chat::kImageEnd})
      last = is_pixtral ? std::max(last, tokenizer->ensure(token)) : last;
    config.added_rows = std::max<int64_t>(0, last + 1 - size);
    size += config.added_rows;
  }
  if (config.image_token_index >= size)
    config.source.refuse("image_token_index", "got ", config.image_token_index,
                         ", expected below the vocabulary's ", size);
}

// This builds the tokenizer, to find which token ends an answer in the chat template.
void export_files(rt::Model& model, const rt::Blueprint& blueprint, const Config& config,
                  const TokenizerFiles& tokenizer, const rt::chat::Settings& settings) {
  const std::string image_token = tokenizer.added_token(config.image_token_index);
  std::string chat_template = settings.chat_template;
  std::set<int64_t> end_ids;
  try {
    const rt::chat::Processor processor(blueprint);
    end_ids = processor.formatter.end_ids();
    for (const int64_t id : end_ids)
      model.add_property(rt::text("output.end_token.", id).c_str(), processor.tokenizer.token(id));
    if (config.vision && !processor.formatter.takes_parts())
      chat_template.insert(0, prelude_for_parts(image_token));
  } catch (const rt::Error& error) {
    // Tokenized data needs no chat template, and a dataset that needs one reports this error
    // itself.
    if (!chat_template.empty())
      rt::log("the chat template is exported as it is, and not run: ", error.what());
  }
  tokenizer.add_to_export(model, end_ids, chat_template);
  if (config.vision) export_processor(model, config, settings.images, image_token);
}

}  // namespace

void read_processor_files(rt::Model& model, const rt::Blueprint& blueprint, Config& config) {
  std::optional<TokenizerFiles> tokenizer = find_tokenizer(config);
  rt::chat::Settings settings;
  if (config.vision) {
    choose_image_tokens(config, tokenizer);
    settings.images = image_settings(config);
    model.add_property("input_ids.reserved", rt::text(config.image_token_index));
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
