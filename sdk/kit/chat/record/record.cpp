#include <map>

#include "media.h"

namespace rt::chat {
namespace {

std::string role_of(const Data& turn) {
  static const std::map<std::string, std::string> roles{{"system", "system"},
                                                        {"human", "user"},
                                                        {"user", "user"},
                                                        {"gpt", "assistant"},
                                                        {"assistant", "assistant"}};
  const std::string given = text_in(value_of(turn, {"from", "role"}), "a turn's role");
  const auto found = roles.find(files::lower_case(given));
  if (found == roles.end())
    rt::refuse("got the role ", Data(given), ", expected system, user, human, assistant or gpt");
  return found->second;
}

// LLaVA moves a question's only image to the front.
std::string with_placeholder_first(const std::string& text) {
  const size_t at = text.find(kImagePlaceholder);
  if (at == std::string::npos || at != text.rfind(kImagePlaceholder)) return text;
  return rt::text(kImagePlaceholder, "\n",
                  tokenizers::trim(tokenizers::replace_all(text, kImagePlaceholder, "")));
}

void add_part(const Data& part, ParseOptions parsing, Turn& turn, MediaSlots& media) {
  const std::string type = text_in(value_of(part, {"type"}), "a part's type");
  const bool is_trained = turn.role == "assistant" && turn.is_trained;
  if (const auto mark = training_mark(part); mark && mark->is_trained != is_trained)
    rt::refuse("a part has \"", mark->key, "\", but only a whole answer can be marked");
  if (type == "text")
    return turn.add_text(text_in(value_of(part, {"text", "content"}), "a part's text"));
  if (type == "image" || type == "image_url") {
    turn.add_image(/*has_own_line=*/true);
    media.add_image(part, parsing);
  } else if (type == "video" || type == "video_url") {
    turn.add_video(/*has_own_line=*/true);
    media.add_video(part);
  } else {
    rt::refuse("got a part of the type ", Data(type), ", expected text, image or video");
  }
}

// Returns the keys that the chat template gets besides the role and the content.
Data fields_of(const Data& stored, ParseOptions parsing) {
  Data fields = Data::object();
  for (const auto& [key, value] : stored.items()) {
    const bool is_reasoning = std::ranges::count(kReasoningKeys, key) > 0;
    if (value.is_null() || (is_reasoning && parsing.drops_reasoning) ||
        tokenizers::is_among(key, {"from", "role", "value", "content", "tool_calls"}))
      continue;
    if (is_reasoning && !is_blank(value)) text_in(&value, "a turn's reasoning");
    fields[key] = value;
  }
  if (!parsing.drops_reasoning)
    // Refuses keys that disagree.
    value_of(stored, {"reasoning_content", "reasoning", "thinking", "thought"});
  return fields;
}

Turn parse_turn(const Data& stored, ParseOptions parsing, MediaSlots& media) {
  Turn turn{role_of(stored)};
  refuse_any(stored,
             {"tool_calls", "function_call", "tools", "functions", "refusal", "audio", "image",
              "images", "video", "videos", "reasoning_details", "thinking_blocks"});
  if (const auto mark = training_mark(stored)) {
    if (mark->is_trained && turn.role != "assistant")
      rt::refuse("a ", turn.role, " turn is marked by \"", mark->key,
                 "\" to be trained on, but only answers are; remove that key");
    turn.is_trained = mark->is_trained;
  }
  turn.fields = fields_of(stored, parsing);
  const Data* content = value_of(stored, {"value", "content"});
  turn.is_list = content != nullptr && content->is_array();
  if (turn.is_list) {
    for (const Data& part : *content) add_part(part, parsing, turn, media);
  } else if (const std::string text = text_in(content, "a turn's text");
             turn.role == "assistant" || !(parsing.takes_images || parsing.takes_videos)) {
    turn.add_text(text);
  } else {
    const bool has_video =
        parsing.takes_videos && text.find(kVideoPlaceholder) != std::string::npos;
    const bool moves_image = stored.contains("from") && parsing.takes_images && !has_video;
    turn.add_with_placeholders(moves_image ? with_placeholder_first(text) : text,
                               parsing.takes_images, parsing.takes_videos);
    media.images.resize(media.images.size() + turn.image_count());
    media.videos.resize(media.videos.size() + turn.video_count());
  }
  return turn;
}

void add_system_turn(const Data& stored, std::vector<Turn>& turns) {
  const Data* prompt = filled(stored, {"system", "system_prompt"});
  if (prompt == nullptr) return;
  Turn system = Turn::with_text("system", text_in(prompt, "its system prompt"));
  if (turns.front().role != "system") {
    turns.insert(turns.begin(), std::move(system));
  } else if (turns.front().parts != system.parts) {
    rt::refuse("it has both \"system\" and a system turn, which differ; keep one");
  }
}

std::vector<Turn> parse_turns(const Data* stored, ParseOptions parsing, MediaSlots& media) {
  if (stored == nullptr || !stored->is_array() || stored->empty())
    rt::refuse("expected a list of turns under \"conversations\" or \"messages\"");
  std::vector<Turn> turns;
  for (const Data& turn : *stored) turns.push_back(parse_turn(turn, parsing, media));
  return turns;
}

bool says_the_same(const Turn& a, const Turn& b) {
  return a.role == b.role && a.parts == b.parts && a.is_trained == b.is_trained &&
         (a.reasoning_key() == nullptr) == (b.reasoning_key() == nullptr);
}

}  // namespace

Record parse_record(const Data& stored, ParseOptions parsing) {
  const auto* first = stored.is_array() ? &stored : filled(stored, {"conversations"});
  const auto* second = filled(stored, {"messages"});
  MediaSlots media, media_again;
  Record record{{parse_turns(first != nullptr ? first : second, parsing, media)}};
  std::vector<Turn>& turns = record.conversation.turns;
  // Some datasets give each conversation in both forms.
  if (first != nullptr && second != nullptr &&
      !std::ranges::equal(turns, parse_turns(second, parsing, media_again), says_the_same))
    rt::refuse("it has both \"conversations\" and \"messages\", which differ; keep one");
  refuse_any(stored, {"audio", "audios", "tools", "functions", "documents", "history",
                      "chat_template_kwargs"});
  for (const char* key : kReasoningKeys) {
    if (!parsing.drops_reasoning && filled(stored, {key}) != nullptr)
      rt::refuse("it has \"", key, "\" outside its turns; move the reasoning into the answer, or ",
                 "set data.drop_reasoning=true");
  }
  media.assign(stored, record);
  add_system_turn(stored, turns);

  if (parsing.is_prompt) {
    if (turns.back().role == "assistant") turns.pop_back();
    if (turns.empty() || turns.back().role == "assistant")
      rt::refuse(
          "it has nothing to reply to; end it with a question, or with a question and its answer");
    return record;
  }
  if (std::ranges::count(turns, "assistant", &Turn::role) == 0)
    rt::refuse("it has no answer to train on; add a turn of the role assistant");
  const auto mark = training_mark(stored);
  record.is_trained =
      (!mark || mark->is_trained) && std::ranges::any_of(turns, [](const Turn& turn) {
        return turn.role == "assistant" && turn.is_trained;
      });
  return record;
}

}  // namespace rt::chat
