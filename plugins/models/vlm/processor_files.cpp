#include "processor_files.h"

#include "language/tokenizer.h"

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

// Returns Jinja that joins the lists of parts that transformers' processors pass into the strings
// that a text-only template expects.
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
      "{% endfor %}{% set messages = joined.turns %}");
}

}  // namespace

void read_processor_files(language::Model& model, Config& config) {
  if (!config.vision) return language::add_tokenizer(model, config.source, config.stored);
  std::optional<TokenizerFiles> tokenizer =
      language::find_tokenizer({config.source, config.stored, config.is_whole});
  choose_vision_tokens(config, tokenizer);
  rt::chat::Settings settings;
  config.vision->describe(settings);
  std::string reserved;
  for (const int64_t id : config.vision->placeholders()) reserved += rt::text(id, " ");
  model.add_property("input_ids.reserved", reserved);
  if (!tokenizer) return;
  language::publish_tokenizer(
      model, *tokenizer, settings,
      language::ProcessorNeeds{prelude_for_parts(settings, *tokenizer),
                               tokenizer->added_token(settings.images.token_id)});
  if (model.task().empty()) config.vision->export_processor(model, settings, *tokenizer);
}

}  // namespace vlm
