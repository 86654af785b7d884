#include <ranges>

#include <runtime/kit/chat/formatter.hpp>

#include "answers.h"

namespace rt::chat {
namespace {

constexpr const char* kAdvice =
    "set model.chat_format to chatml, llama3 or mistral, or to vicuna or raw, which need only an "
    "eos_token in tokenizer_config.json";

void check_settings(const Settings& settings, const tokenizers::Tokenizer& tokenizer) {
  if (settings.chat_template.empty())
    rt::refuse(settings.tokenizer_path, " comes with no chat template; ", kAdvice);
  if (settings.images.fit != "none" &&
      !tokenizer.find_special(tokenizer.token(settings.images.token_id))) {
    rt::refuse(settings.tokenizer_path, " has no added token of the id ", settings.images.token_id,
               "; set model.image_token_index to that of its image token");
  }
  if (settings.videos.token_id >= 0 &&
      !tokenizer.find_special(tokenizer.token(settings.videos.token_id))) {
    rt::refuse(settings.tokenizer_path, " has no added token of the id ", settings.videos.token_id,
               ", which the model uses for video; name the model's own tokenizer");
  }
}

std::string named_token(const Settings& settings, const char* key) {
  const auto found = settings.named_tokens.find(key);
  return found != settings.named_tokens.end() ? found->second : "";
}

// Adds the tokens of the text between two special tokens. One that straddles the edge of a trained
// range is trained on.
void add_text(const tokenizers::Tokenizer& tokenizer, std::string_view text, Range piece,
              std::span<const Range> trained, Encoded& encoded) {
  if (piece.start == piece.end) return;
  const auto ids_until = [&](size_t end) {
    return tokenizer.encode(text.substr(piece.start, end - piece.start), piece.start == 0);
  };
  const Ids ids = ids_until(piece.end);
  encoded.ids.insert(encoded.ids.end(), ids.begin(), ids.end());
  encoded.is_answer.resize(encoded.ids.size());
  const auto labels = encoded.is_answer.end() - std::ssize(ids);
  for (const auto& [start, end] : trained) {
    if (start >= piece.end) break;
    const auto first =
        start > piece.start ? std::ranges::mismatch(ids, ids_until(start)).in1 : ids.begin();
    auto last = ids.end();
    if (end < piece.end) {
      const Ids inside = ids_until(end);
      const auto [ours, theirs] = std::ranges::mismatch(ids, inside);
      last = theirs != inside.end() && ours != ids.end() ? ours + 1 : ours;
    }
    std::fill(labels + (first - ids.begin()), labels + (std::max(first, last) - ids.begin()), true);
  }
}

Encoded tokenize(const tokenizers::Tokenizer& tokenizer, const Labelled& labelled) {
  const auto trained_after = [&](size_t at) {
    const auto is_over = [&](const Range& range) { return range.end <= at; };
    return std::span(std::ranges::partition_point(labelled.trained, is_over),
                     labelled.trained.end());
  };
  Encoded encoded;
  size_t done = 0;
  for (const auto& [spelling, piece, id] : labelled.specials) {
    add_text(tokenizer, labelled.text, {done, piece.start}, trained_after(done), encoded);
    tokenizer.added().check_found_as_spelled(id);
    const std::span<const Range> trained = trained_after(spelling.start);
    encoded.ids.push_back(id);
    encoded.is_answer.push_back(!trained.empty() && trained[0].start < spelling.end);
    done = piece.end;
  }
  add_text(tokenizer, labelled.text, {done, labelled.text.size()}, trained_after(done), encoded);
  return encoded;
}

}  // namespace

Formatter::Formatter(const Settings& settings, const tokenizers::Tokenizer& tokenizer)
    : settings_(settings),
      tokenizer_(tokenizer),
      is_built_in_(
          std::ranges::count(std::views::values(built_in_templates()), settings.chat_template) > 0),
      is_plain_(settings.chat_template == built_in_templates().at("plain")) {
  check_settings(settings, tokenizer);
  const std::string image_token =
      settings.images.fit != "none" ? tokenizer.token(settings.images.token_id) : "";
  const std::string eos_token = named_token(settings, "eos_token");
  Data variables = settings.named_tokens;
  if (is_built_in_) variables.update({{"eos_token", eos_token}, {"image_token", image_token}});
  try {
    renderer_ = std::make_shared<Renderer>(settings.chat_template, variables, image_token,
                                           tokenizer.token(settings.videos.token_id), is_plain_);
    answers_ = std::make_shared<AnswerFinder>(
        *renderer_, tokenizer, std::set{settings.images.token_id, settings.videos.token_id},
        tokenizer.find_special(eos_token), is_plain_);
    encode(renderer_->exchange(), /*add_generation_prompt=*/false, /*system_prompt=*/"");
  } catch (const rt::Error& error) {
    rt::refuse(settings.template_origin,
               ": the chat format is unknown or does not fit the tokenizer: ", error.what(), "; ",
               kAdvice);
  }
}

const std::set<int64_t>& Formatter::end_ids() const {
  return answers_->end_ids();
}

bool Formatter::takes_parts() const {
  return renderer_->dialect().roles_with_parts.contains("user");
}

Encoded Formatter::encode(Conversation conversation, bool add_generation_prompt) const {
  return encode(std::move(conversation), add_generation_prompt, settings_.system_prompt);
}

Encoded Formatter::encode(Conversation conversation, bool add_generation_prompt,
                          const std::string& system_prompt) const {
  std::vector<Turn>& turns = conversation.turns;
  if (turns.empty()) rt::refuse("it has no turns; add a question");
  if (!system_prompt.empty() && turns.front().role != "system")
    turns.insert(turns.begin(), Turn::with_text("system", system_prompt));
  if (add_generation_prompt) conversation.may_drop_reasoning = true;
  const Layout layout(*renderer_, conversation, add_generation_prompt);
  layout.check_complete(conversation, is_plain_, system_prompt);
  const Labelled labelled = answers_->label(conversation, layout, add_generation_prompt);
  Encoded encoded = tokenize(tokenizer_, labelled);
  // transformers' processors add these tokens, whereas its tokenizers leave them to the template.
  const std::string start = named_token(settings_, "bos_token");
  if ((takes_parts() || is_built_in_) && (start.empty() || !labelled.text.starts_with(start))) {
    const Ids &prefix = tokenizer_.prefix_ids(), &suffix = tokenizer_.suffix_ids();
    encoded.ids.insert(encoded.ids.begin(), prefix.begin(), prefix.end());
    encoded.is_answer.insert(encoded.is_answer.begin(), prefix.size(), false);
    if (!is_built_in_) encoded.ids.insert(encoded.ids.end(), suffix.begin(), suffix.end());
    encoded.is_answer.resize(encoded.ids.size());
  }
  return encoded;
}

}  // namespace rt::chat
