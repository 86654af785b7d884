#include <ranges>

#include <runtime/kit/chat/formatter.hpp>

#include "jinja/values.h"

namespace rt::chat {

// An answer's byte range in the rendered text. It starts with the reasoning, if that is shown.
struct AnswerSpan {
  size_t start = 0, end = 0;
  bool has_reasoning = false, is_trained = true;
};

namespace {

using jinja::without_marks;
using tokenizers::Json;
using tokenizers::replace_all;
using tokenizers::trim;

// The template passes these marks through without seeing them. A guard breaks up user text that
// spells a special token. The others show where the turns' texts ended up.
constexpr std::string_view kGuard = "\uFDD0", kAnswerStart = "\uFDD1", kAnswerEnd = "\uFDD2",
                           kReasoningStart = "\uFDD3", kQuestionEnd = "\uFDD4",
                           kSystemEnd = "\uFDD5";

constexpr const char* kAdvice = "set model.chat_format to chatml, llama3, mistral, vicuna or plain";
constexpr const char* kLostAnswer = "the chat template drops or repeats an answer";

// Removes all marks except the guards from `text`, and returns the answers' ranges in the result.
std::vector<AnswerSpan> take_spans(std::string& text) {
  const std::string marked = std::exchange(text, "");
  std::vector<AnswerSpan> spans;
  std::string_view rest = marked, open;  // the last mark of an unfinished answer
  for (size_t at = 0; (at = jinja::find_mark(rest)) != std::string_view::npos;) {
    const std::string_view mark = rest.substr(at, jinja::kMarkBytes);
    text += rest.substr(0, mark == kGuard ? at + mark.size() : at);
    rest.remove_prefix(at + mark.size());
    if (mark == kAnswerEnd) {
      if (std::exchange(open, "") != kAnswerStart) rt::refuse(kLostAnswer);
      spans.back().end = text.size();
    } else if (mark == kAnswerStart || mark == kReasoningStart) {
      if (open == kAnswerStart || open == mark) rt::refuse(kLostAnswer);
      if (open.empty()) spans.push_back({text.size(), 0, mark == kReasoningStart});
      open = mark;
    }
  }
  if (!open.empty()) rt::refuse(kLostAnswer);
  text += rest;
  return spans;
}

void remove_marks(Json& value) {
  if (value.is_string()) value = without_marks(value.get_ref<const std::string&>());
  if (!value.is_structured()) return;
  for (Json& inner : value) remove_marks(inner);
}

}  // namespace

struct Formatter::Rendered {
  std::string text;  // with guards
  std::vector<AnswerSpan> answers{};
};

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

Formatter::Formatter(const Settings& settings, const tokenizers::Tokenizer& tokenizer)
    : settings_(settings),
      tokenizer_(tokenizer),
      image_token_(tokenizer.token(settings.images.token_id)),
      video_token_(tokenizer.token(settings.videos.token_id)),
      is_built_in_(std::ranges::count(std::views::values(built_in_templates()),
                                      settings.chat_template) > 0) {
  if (settings.chat_template.empty())
    rt::refuse(settings.tokenizer_path, " comes with no chat template; ", kAdvice);
  if (settings.images.fit != "none" && !tokenizer.find_special(image_token_)) {
    rt::refuse(settings.tokenizer_path, " has no added token of the id ", settings.images.token_id,
               "; set model.image_token_index to that of its image token");
  }
  if (settings.videos.token_id >= 0 && !tokenizer.find_special(video_token_)) {
    rt::refuse(settings.tokenizer_path, " has no added token of the id ", settings.videos.token_id,
               ", which the model uses for video; name the model's own tokenizer");
  }
  try {
    template_.emplace(settings.chat_template);
    probe();
  } catch (const rt::Error& error) {
    rt::refuse(settings.template_origin,
               ": the chat format is unknown or does not fit the tokenizer: ", error.what(), "; ",
               kAdvice);
  }
}

// Returns whether the template accepts the turns, and keeps their texts and images.
bool Formatter::shows(const std::vector<Turn>& turns, bool add_generation_prompt) const {
  try {
    const std::string text = without_marks(render(turns, add_generation_prompt));
    return std::ranges::all_of(turns, [&](const Turn& turn) {
      return std::ranges::all_of(turn.parts, [&](const Part& part) {
        return text.find(part.kind == Part::kText ? part.text : token_of(part.kind)) !=
                   std::string::npos ||
               (part.kind == Part::kText && is_plain() && turn.role == "user");
      });
    });
  } catch (const rt::Error&) {
    return false;
  }
}

// Given the content form that works for a question and its answer, finds one for the system turn.
// It also finds which roles accept both a string and a list.
void Formatter::probe_forms(const std::vector<Turn>& turns) {
  const Turn system = Turn::with_text("system", "Be quite brief");
  const auto works = [&](const std::string& role) {
    if (role != "system") return shows(turns);
    // Some templates show the system turn only before an open question.
    return shows({system, turns[0], turns[1]}) ||
           shows({system, turns[0]}, /*add_generation_prompt=*/true);
  };
  const auto flip = [&](const std::string& role) {
    if (roles_with_parts_.erase(role) == 0) roles_with_parts_.insert(role);
  };
  if (!works("system")) {
    flip("system");
    if (!works("system") && !roles_with_parts_.contains("assistant")) flip("system");
  }
  std::set<std::string> both;
  for (const char* role : {"system", "user", "assistant"}) {
    flip(role);
    if (works(role)) both.insert(role);
    flip(role);
  }
  roles_with_both_ = both;
}

// Renders a short exchange to find which roles' contents are lists, and which token ends an answer.
void Formatter::probe() {
  std::vector<Turn> turns{{"user"}, Turn::with_text("assistant", "Quite so")};
  const bool has_images = settings_.images.fit != "none";
  turns[0].add_with_placeholders(has_images ? "<image>\nWell, is it?" : "Well, is it?", has_images,
                                 /*takes_videos=*/false);
  // A processor would pass lists, and a tokenizer strings.
  std::vector<std::set<std::string>> ways{{"user", "assistant"}, {"user"}, {}};
  if (!has_images && !is_plain()) std::ranges::reverse(ways);
  const bool fits = std::ranges::any_of(ways, [&](const std::set<std::string>& roles) {
    roles_with_parts_ = roles;
    return shows(turns);
  });
  if (!fits) roles_with_parts_.clear();  // so that the error comes from plain strings
  const Encoded encoded = tokenize(find_answers(turns, false));
  if (!fits) rt::refuse("it drops a question or its image");
  probe_forms(turns);

  const auto last = std::find(encoded.is_answer.rbegin(), encoded.is_answer.rend(), true);
  if (last == encoded.is_answer.rend()) rt::refuse("an answer gives no tokens");
  const int64_t end = encoded.ids.rbegin()[last - encoded.is_answer.rbegin()];
  if (!is_plain() && !tokenizer_.added().is_special(end))
    rt::refuse("no special token follows an answer, so a model could not learn to stop");
  end_ids_.insert(end);
  if (const auto id = tokenizer_.find_special(named("eos_token"))) end_ids_.insert(*id);
}

std::string Formatter::named(const char* key) const {
  const auto found = settings_.named_tokens.find(key);
  return found != settings_.named_tokens.end() ? found->second : "";
}

std::string Formatter::guarded(std::string_view text) const {
  if (jinja::find_mark(text) != std::string_view::npos)
    rt::refuse("its text has one of the noncharacters U+FDD0 to U+FDD7; remove it");
  std::string result;
  for (const auto& [piece, id] : tokenizer_.added().split_at_special(text)) {
    if (!id) {
      result += piece;
      continue;
    }
    // A guard goes between every two characters, since one special token may contain another.
    const std::string_view spelling = trim(piece);
    std::string spread;
    for (const std::string& character : tokenizers::characters(spelling))
      spread += rt::text(spread.empty() ? "" : kGuard, character);
    result += replace_all(piece, spelling, spread);
  }
  return result;
}

Json Formatter::guarded_values(Json value) const {
  if (value.is_string()) return guarded(value.get_ref<const std::string&>());
  if (!value.is_structured()) return value;
  for (Json& inner : value) inner = guarded_values(std::move(inner));
  return value;
}

Json Formatter::content_of(const Turn& turn) const {
  const bool is_answer = turn.role == "assistant",
             has_media = turn.image_count() + turn.video_count() > 0;
  if (is_answer && has_media) rt::refuse("an answer has an image or a video; only a question may");
  const bool is_list = roles_with_both_.contains(turn.role) && !has_media
                           ? turn.is_list
                           : roles_with_parts_.contains(turn.role);
  std::vector<Part> parts = turn.parts.empty() ? std::vector<Part>(1) : turn.parts;
  for (size_t i = 0; i < parts.size(); ++i) {
    std::string& text = parts[i].text = guarded(parts[i].text);
    // This guard keeps two adjacent parts from forming a special token.
    if (i + 1 < parts.size() && !text.empty() && parts[i + 1].kind == Part::kText) text += kGuard;
    if (!is_answer && !trim(without_marks(text)).empty())
      text += turn.role == "user" ? kQuestionEnd : kSystemEnd;
  }
  if (is_answer) {
    parts.front().text.insert(0, kAnswerStart);
    parts.back().text += kAnswerEnd;
  }
  Json list = Json::array();
  std::string joined;
  for (const auto& [text, kind, has_own_line] : parts) {
    // Templates differ in what they call a part's text.
    list.push_back(kind != Part::kText ? Json{{"type", kind == Part::kImage ? "image" : "video"}}
                                       : Json{{"type", "text"}, {"text", text}, {"content", text}});
    joined += kind != Part::kText ? token_of(kind) + (has_own_line ? "\n" : "") : text;
  }
  return is_list ? list : Json(joined);
}

Json Formatter::message_of(const Turn& turn) const {
  Json message = guarded_values(turn.fields);
  if (const char* key = turn.reasoning_key())
    message[key].get_ref<std::string&>().insert(0, kReasoningStart);
  message["role"] = turn.role;
  message["content"] = content_of(turn);
  return message;
}

// The result contains marks. Without them, it equals the template's output for the unmarked turns.
std::string Formatter::render(const std::vector<Turn>& turns, bool add_generation_prompt) const {
  Json variables = settings_.named_tokens;
  if (is_built_in_) {
    variables.update({{"eos_token", named("eos_token")}, {"image_token", image_token_}});
  }
  variables.update({{"messages", Json::array()},
                    {"add_generation_prompt", add_generation_prompt},
                    {"tools", nullptr},
                    {"documents", nullptr}});
  for (const Turn& turn : turns) variables["messages"].push_back(message_of(turn));
  std::string marked, plain;
  try {
    marked = template_->render(variables);
    remove_marks(variables);
    plain = template_->render(variables);
  } catch (const rt::Error& error) {
    rt::refuse("the chat template says: ", error.what());
  }
  if (without_marks(marked) != plain)
    rt::refuse("the chat template rewrites a turn so that its text cannot be found again");
  return marked;
}

void Formatter::check_shown(const std::vector<Turn>& turns, std::string_view marked) const {
  for (const auto& [role, mark] : {std::pair("system", kSystemEnd), {"user", kQuestionEnd}}) {
    int64_t missing = 0;
    for (const Turn& turn : turns) {
      for (const Part& part : turn.parts)
        missing += turn.role == role && !trim(part.text).empty() ? 1 : 0;
    }
    for (size_t at = 0; (at = marked.find(mark, at)) != std::string_view::npos; ++at) --missing;
    if (missing > 0) {
      rt::refuse("the chat template drops ", mark == kSystemEnd ? "the system turn" : "a question",
                 "; remove that turn",
                 mark == kSystemEnd && !settings_.system_prompt.empty()
                     ? " and set model.system_prompt to \"\""
                     : "",
                 ", or set model.chat_format");
    }
  }
}

Formatter::Rendered Formatter::find_answers(const std::vector<Turn>& turns,
                                            bool add_generation_prompt) const {
  Rendered rendered{render(turns, add_generation_prompt)};
  const std::string marked = rendered.text;
  rendered.answers = take_spans(rendered.text);
  if (std::ssize(rendered.answers) != std::ranges::count(turns, "assistant", &Turn::role))
    rt::refuse(kLostAnswer);
  if (!is_plain()) check_shown(turns, marked);
  auto span = rendered.answers.begin();
  for (auto turn = turns.begin(); turn != turns.end(); ++turn) {
    if (turn->role != "assistant") continue;
    span->is_trained = turn->is_trained;
    if (turn->is_trained && turn->reasoning_key() != nullptr) {
      if (!span->has_reasoning) {
        rt::refuse(
            "the chat template drops an answer's \"", turn->reasoning_key(),
            "\"; move the reasoning into the answer's text, or set data.drop_reasoning=true");
      }
      // The model must also learn the text that opens its reasoning, unless the prompt includes it.
      std::string prompt = turn != turns.begin() ? render({turns.begin(), turn}, true) : "";
      take_spans(prompt);
      if (!prompt.empty() && rendered.text.starts_with(prompt))
        span->start = std::min(span->start, prompt.size());
    }
    ++span;
  }
  return rendered;
}

// An answer extends through the first special token after it, and includes a token that straddles
// its start.
Encoded Formatter::tokenize(const Rendered& rendered) const {
  const std::string_view text = rendered.text;
  Encoded encoded;
  auto span = rendered.answers.begin();
  for (const auto& [piece, id] : tokenizer_.added().split_at_special(text)) {
    const size_t from = piece.data() - text.data(), to = from + piece.size();
    const size_t reach = id ? to - tokenizers::trim_start(piece).size() : to;
    const bool in_answer = span != rendered.answers.end() && span->start <= reach;
    if (id) {
      tokenizer_.added().check_found_as_spelled(*id);
      encoded.ids.push_back(*id);
      encoded.is_answer.push_back(in_answer && span->is_trained);
      if (in_answer && span->end <= reach) ++span;
      continue;
    }
    const Ids ids = tokenizer_.encode(without_marks(piece), from == 0);
    auto first = ids.end();
    if (in_answer) {
      if (!trim(piece.substr(std::clamp(span->end, from, to) - from)).empty())
        rt::refuse("no special token follows an answer");
      const std::string before = without_marks(piece.substr(0, std::max(span->start, from) - from));
      if (span->is_trained)
        first = std::ranges::mismatch(ids, tokenizer_.encode(before, from == 0)).in1;
    }
    encoded.is_answer.insert(encoded.is_answer.end(), first - ids.begin(), false);
    encoded.is_answer.insert(encoded.is_answer.end(), ids.end() - first, true);
    encoded.ids.insert(encoded.ids.end(), ids.begin(), ids.end());
  }
  return encoded;
}

Encoded Formatter::encode(Conversation conversation, bool add_generation_prompt) const {
  std::vector<Turn>& turns = conversation.turns;
  if (!settings_.system_prompt.empty() && turns.front().role != "system")
    turns.insert(turns.begin(), Turn::with_text("system", settings_.system_prompt));
  const Rendered rendered = find_answers(turns, add_generation_prompt);
  Encoded encoded = tokenize(rendered);
  // transformers' processors add these tokens, whereas its tokenizers leave them to the template.
  const std::string start = named("bos_token");
  if ((takes_parts() || is_built_in_) && (start.empty() || !rendered.text.starts_with(start))) {
    const Ids &prefix = tokenizer_.prefix_ids(), &suffix = tokenizer_.suffix_ids();
    encoded.ids.insert(encoded.ids.begin(), prefix.begin(), prefix.end());
    encoded.is_answer.insert(encoded.is_answer.begin(), prefix.size(), false);
    if (!is_built_in_) encoded.ids.insert(encoded.ids.end(), suffix.begin(), suffix.end());
    encoded.is_answer.resize(encoded.ids.size());
  }
  return encoded;
}

}  // namespace rt::chat
