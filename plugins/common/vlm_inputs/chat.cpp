#include "vlm_inputs/chat.h"

#include <ranges>

namespace vlm_inputs {
namespace {

using tokenizers::Json;
using tokenizers::replace_all;

// Noncharacters, which Unicode sets aside for a program's own use. The first goes inside what only
// spells a special token, and the others around each answer, to find it again after the template.
constexpr std::string_view kGuard = "\uFDD0", kAnswerStart = "\uFDD1", kAnswerEnd = "\uFDD2";

constexpr const char* kRemedy = "set model.chat_format to chatml, llama3, mistral, vicuna or plain";

std::string without_marks(std::string_view text) {
  return replace_all(replace_all(replace_all(text, kGuard, ""), kAnswerStart, ""), kAnswerEnd, "");
}

}  // namespace

void Turn::add_picture(bool has_own_line) {
  own_lines.push_back(has_own_line);
  texts.emplace_back();
}

void Turn::add_marked(std::string_view text) {
  for (size_t at = 0; (at = text.find(kImageMark)) != std::string_view::npos;) {
    add_text(text.substr(0, at));
    text.remove_prefix(at + kImageMark.size());
    add_picture(text.starts_with('\n'));
    if (text.starts_with('\n')) text.remove_prefix(1);
  }
  add_text(text);
}

const std::map<std::string, std::string>& built_in_templates() {
  static const std::map<std::string, std::string> templates{
      {"chatml",
       R"({% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %})"
       R"({{ '<|im_start|>assistant\n' if add_generation_prompt }})"},
      {"llama3",
       R"({{ bos_token }}{% for m in messages %}{{ '<|start_header_id|>' + m.role + '<|end_header_id|>\n\n' + m.content | trim + '<|eot_id|>' }}{% endfor %})"
       R"({{ '<|start_header_id|>assistant<|end_header_id|>\n\n' if add_generation_prompt }})"},
      {"mistral",
       R"({{ bos_token }}{% for m in messages %}{% if m.role == 'assistant' %}{{ m.content + eos_token }}{% else %})"
       R"({{ '[INST]' if loop.first or loop.previtem.role != 'system' }}{{ m.content + ('\n\n' if m.role == 'system' else '[/INST]') }})"
       R"({% endif %}{% endfor %})"},
      {"vicuna",
       R"({% if messages[0].role != 'system' %}A chat between a curious user and an artificial intelligence assistant. )"
       R"(The assistant gives helpful, detailed, and polite answers to the user's questions. {% endif %})"
       R"({% for m in messages %}{% if m.role == 'assistant' %}{{ 'ASSISTANT: ' + m.content + eos_token }})"
       R"({% else %}{{ 'USER: ' if m.role == 'user' }}{{ m.content + ' ' }}{% endif %}{% endfor %})"
       R"({{ 'ASSISTANT:' if add_generation_prompt }})"},
      {"plain",
       R"({% for m in messages %}{% for part in m.content %}{% if part.type == 'image' %}{{ image_token }})"
       R"({% elif m.role == 'assistant' %}{{ part.text + '\n' }}{% endif %}{% endfor %}{% endfor %})"},
  };
  return templates;
}

Chat::Chat(const Settings& settings, const tokenizers::Tokenizer& tokenizer)
    : settings_(settings),
      tokenizer_(tokenizer),
      image_token_(tokenizer.token(settings.images.token_id)) {
  if (settings.chat_template.empty())
    rt::refuse(settings.tokenizer_path, " comes with no chat template; ", kRemedy);
  if (settings.images.fit != "none" && !tokenizer.find_special(image_token_)) {
    rt::refuse(settings.tokenizer_path, " has no added token of the id ", settings.images.token_id,
               "; set model.image_token_index to that of its image token");
  }
  try {
    template_.emplace(settings.chat_template);
    probe();
  } catch (const rt::Error& error) {
    rt::refuse(settings.template_origin,
               ": the chat format is unknown or does not fit the tokenizer: ", error.what(), "; ",
               kRemedy);
  }
}

// Whether the template takes the turns, and keeps the last text of each and the pictures.
bool Chat::shows(const std::vector<Turn>& turns) const {
  try {
    const std::string text = render(turns, false);
    const auto has = [&](const std::string& part) { return text.find(part) != std::string::npos; };
    return std::ranges::all_of(turns, [&](const Turn& turn) {
      return (turn.picture_count() == 0 || has(image_token_)) &&
             (has(turn.texts.back()) || (is_plain() && turn.role == "user"));
    });
  } catch (const rt::Error&) {
    return false;
  }
}

// Learns from a short exchange which roles' contents are lists, and how an answer ends.
void Chat::probe() {
  std::vector<Turn> turns{{"user"}, {"assistant", {"Quite so"}}};
  const bool has_pictures = settings_.images.fit != "none";
  turns[0].add_marked(has_pictures ? "<image>\nWell, is it?" : "Well, is it?");
  // A processor would pass lists, and a tokenizer strings.
  std::vector<std::set<std::string>> ways{{"user", "assistant"}, {"user"}, {}};
  if (!has_pictures && !is_plain()) std::ranges::reverse(ways);
  const bool fits = std::ranges::any_of(ways, [&](const std::set<std::string>& roles) {
    roles_with_parts_ = roles;
    return shows(turns);
  });
  if (!fits) roles_with_parts_.clear();  // so that the usual way gives the reason
  const Encoded encoded = encode(turns);
  if (!fits) rt::refuse("it drops a question or its picture");

  turns.insert(turns.begin(), {"system", {"Be quite brief"}});
  if (!shows(turns)) {
    roles_with_parts_.insert("system");
    drops_system_ = !shows(turns);
    if (drops_system_ && !roles_with_parts_.contains("assistant"))
      roles_with_parts_.erase("system");
  }

  const auto last = std::find(encoded.is_answer.rbegin(), encoded.is_answer.rend(), true);
  if (last == encoded.is_answer.rend()) rt::refuse("an answer gives no tokens");
  const int64_t end = encoded.ids.rbegin()[last - encoded.is_answer.rbegin()];
  if (!is_plain() && !tokenizer_.find_special(tokenizer_.token(end)))
    rt::refuse("no special token follows an answer, so a model could not learn to stop");
  end_ids_.insert(end);
  if (const auto id = tokenizer_.find_special(settings_.eos_token)) end_ids_.insert(*id);
}

std::string Chat::guarded(std::string_view text) const {
  if (without_marks(text) != text)
    rt::refuse("its text has one of the noncharacters U+FDD0 to U+FDD2; remove it");
  std::string result;
  for (const auto& [piece, id] : tokenizer_.split_at_special(text)) {
    if (!id) {
      result += piece;
      continue;
    }
    // Between all its characters, since one special token may hold another.
    const std::string_view spelling = tokenizers::trim(piece);
    std::string spread;
    for (const std::string& character : tokenizers::characters(spelling))
      spread += rt::text(spread.empty() ? "" : kGuard, character);
    result += replace_all(piece, spelling, spread);
  }
  return result;
}

Json Chat::content_of(Turn turn) const {
  for (std::string& text : turn.texts) text = guarded(text);
  if (turn.role == "assistant") {  // inside the white space, which the template may trim
    if (turn.picture_count() > 0) rt::refuse("an answer has a picture; only a question may");
    std::string& text = turn.texts[0];
    text.insert(tokenizers::trim_end(text).size(), kAnswerEnd);
    text.insert(text.size() - tokenizers::trim_start(text).size(), kAnswerStart);
  }
  Json parts = Json::array();
  std::string joined;
  for (size_t i = 0; i < turn.texts.size(); ++i) {
    const std::string& text = turn.texts[i];
    // Templates differ in what they call a part's text.
    if (!text.empty() || turn.texts.size() == 1)
      parts.push_back({{"type", "text"}, {"text", text}, {"content", text}});
    joined += text;
    if (i == turn.own_lines.size()) break;
    parts.push_back({{"type", "image"}});
    joined += image_token_ + (turn.own_lines[i] ? "\n" : "");
  }
  return roles_with_parts_.contains(turn.role) ? parts : Json(joined);
}

std::string Chat::render(const std::vector<Turn>& turns, bool asks) const {
  Json variables{{"messages", Json::array()},
                 {"add_generation_prompt", asks},
                 {"tools", nullptr},
                 {"documents", nullptr},
                 {"bos_token", settings_.bos_token},
                 {"eos_token", settings_.eos_token},
                 {"image_token", image_token_}};
  for (const Turn& turn : turns)
    variables["messages"].push_back({{"role", turn.role}, {"content", content_of(turn)}});
  try {
    return template_->render(variables);
  } catch (const rt::Error& error) {
    rt::refuse("the chat template says: ", error.what());
  }
}

// Text between two special tokens. An answer lasts to the next of those; a token that straddles its
// start belongs to it.
void Chat::encode_text(std::string_view text, bool is_first, bool& in_answer,
                       Encoded& encoded) const {
  const Ids ids = tokenizer_.encode(without_marks(text), is_first);
  size_t unsupervised = ids.size();
  if (const size_t start = text.find(kAnswerStart); start != std::string_view::npos) {
    const size_t end = text.find(kAnswerEnd, start);
    if (end == std::string_view::npos ||
        !tokenizers::trim(text.substr(end + kAnswerEnd.size())).empty())
      rt::refuse("no special token follows an answer");
    const Ids before = tokenizer_.encode(without_marks(text.substr(0, start)), is_first);
    unsupervised = std::ranges::mismatch(ids, before).in1 - ids.begin();
    in_answer = true;
  }
  for (size_t i = 0; i < ids.size(); ++i) {
    encoded.ids.push_back(ids[i]);
    encoded.is_answer.push_back(i >= unsupervised);
  }
}

Encoded Chat::encode(std::vector<Turn> turns, bool asks) const {
  if (!settings_.system_prompt.empty() && turns.front().role != "system")
    turns.insert(turns.begin(), {"system", {settings_.system_prompt}});
  const std::string text = render(turns, asks);
  if (drops_system_ && !asks && turns.front().role == "system")
    std::call_once(warned_, [&] {
      rt::warn(settings_.template_origin,
               ": the chat template leaves the system turn out of a finished conversation");
    });
  Encoded encoded;
  // As transformers' processors do; its tokenizers leave the opening to the template.
  const bool is_built_in =
      std::ranges::count(std::views::values(built_in_templates()), settings_.chat_template) > 0;
  if ((takes_parts() || is_built_in) &&
      (settings_.bos_token.empty() || !text.starts_with(settings_.bos_token)))
    encoded = {tokenizer_.opening(), std::vector<bool>(tokenizer_.opening().size())};
  bool in_answer = false;
  for (const auto& [piece, id] : tokenizer_.split_at_special(text)) {
    if (id) {
      encoded.ids.push_back(*id);
      encoded.is_answer.push_back(std::exchange(in_answer, false));
    } else {
      encode_text(piece, piece.data() == text.data(), in_answer, encoded);
    }
  }
  const auto marked =
      (text.size() - replace_all(text, kAnswerStart, "").size()) / kAnswerStart.size();
  if (std::cmp_not_equal(marked, std::ranges::count(turns, "assistant", &Turn::role)))
    rt::refuse("the chat template drops or repeats an answer");
  return encoded;
}

}  // namespace vlm_inputs
