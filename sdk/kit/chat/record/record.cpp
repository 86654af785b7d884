#include <map>

#include "forms.h"
#include "media.h"
#include "reshape.h"
#include "tools.h"

namespace rt::chat {
namespace {

std::string given_role(const Data& turn) {
  return text_in(value_of(turn, {"from", "role"}), "a turn's role");
}

// ShareGPT and ms-swift give a tool call a turn of its own, whose text is the call.
bool is_call_turn(const Data& turn) {
  return tokenizers::is_among(files::lower_case(given_role(turn)), {"function_call", "tool_call"});
}

std::string role_of(const Data& turn) {
  static const std::map<std::string, std::string> roles{
      {"system", "system"},    {"human", "user"},          {"user", "user"},
      {"gpt", "assistant"},    {"assistant", "assistant"}, {"tool", "tool"},
      {"observation", "tool"}, {"tool_response", "tool"},  {"function", "tool"},
      {"ipython", "tool"}};
  if (is_call_turn(turn)) return "assistant";
  const auto found = roles.find(files::lower_case(given_role(turn)));
  if (found == roles.end())
    rt::refuse(
        "got the role ", excerpt(given_role(turn)),
        ", expected system, user, human, assistant, gpt, function_call, tool or observation");
  return found->second;
}

// LLaVA moves a question's only image to the front. Qwen's trainer, which reads the same keys, does
// not.
std::string with_placeholder_first(const std::string& text) {
  const size_t at = text.find(kImagePlaceholder);
  if (at == std::string::npos || at != text.rfind(kImagePlaceholder)) return text;
  return rt::text(kImagePlaceholder, "\n",
                  tokenizers::trim(tokenizers::replace_all(text, kImagePlaceholder, "")));
}

// Qwen's templates also take a part that has only its content's key.
std::string type_of(const Data& part) {
  for (const char* key : {"image", "image_url", "video", "text"}) {
    if (value_of(part, {"type"}) == nullptr && value_of(part, {key}) != nullptr) return key;
  }
  return text_in(value_of(part, {"type"}), "a part's type");
}

void add_part(const Data& part, ParseOptions parsing, Turn& turn, MediaSlots& media) {
  const std::string type = type_of(part);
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
        tokenizers::is_among(key,
                             {"from", "role", "value", "content", "tool_calls", "function_call"}))
      continue;
    if (is_reasoning && !is_blank(value)) text_in(&value, "a turn's reasoning");
    fields[key] = value;
  }
  if (!parsing.drops_reasoning)
    // Refuses keys that disagree.
    value_of(stored, {"reasoning_content", "reasoning", "thinking", "thought"});
  return fields;
}

void add_string(const std::string& text, bool is_llava, ParseOptions parsing, Turn& turn,
                MediaSlots& media) {
  if (turn.role == "assistant" || !(parsing.takes_images || parsing.takes_videos))
    return turn.add_text(text);
  const bool moves_image = is_llava && !parsing.takes_videos;
  turn.add_with_placeholders(moves_image ? with_placeholder_first(text) : text,
                             parsing.takes_images, parsing.takes_videos);
  media.images.resize(media.images.size() + turn.image_count());
  media.videos.resize(media.videos.size() + turn.video_count());
}

// A tool may return any JSON data, which includes lists that are not lists of parts.
bool is_data(const Data& content) {
  const auto is_part = [](const Data& one) {
    return one.contains("type") && one.at("type").is_string() &&
           tokenizers::is_among(one.at("type").get<std::string>(),
                                {"text", "image", "image_url", "video", "video_url"});
  };
  return content.is_object() || (content.is_array() && std::ranges::none_of(content, is_part));
}

Turn parse_turn(const Data& stored, ParseOptions parsing, MediaSlots& media) {
  Turn turn{role_of(stored)};
  refuse_any(stored, {"tools", "functions", "refusal", "audio", "image", "images", "video",
                      "videos", "reasoning_details", "thinking_blocks"});
  if (const auto mark = training_mark(stored)) {
    if (mark->is_trained && turn.role != "assistant")
      rt::refuse("a ", turn.role, " turn is marked by \"", mark->key,
                 "\" to be trained on, but only answers are; remove that key");
    turn.is_trained = mark->is_trained;
  }
  turn.fields = fields_of(stored, parsing);
  if (const Data* calls = filled(stored, {"tool_calls", "function_call"})) add_calls(*calls, turn);
  const Data* content = value_of(stored, {"value", "content"});
  if (!turn.calls.empty() && (content == nullptr || is_blank(*content))) return turn;
  if (is_call_turn(stored)) {
    if (content != nullptr) add_calls(*content, turn);
    if (turn.calls.empty())
      rt::refuse("a ", given_role(stored), " turn is empty, expected a tool call as JSON");
  } else if (content != nullptr && turn.role == "tool" && is_data(*content)) {
    turn.result = *content;
  } else if (content != nullptr && content->is_array()) {
    turn.is_list = true;
    for (const Data& part : *content) add_part(part, parsing, turn, media);
  } else {
    add_string(text_in(content, "a turn's text"), stored.contains("from"), parsing, turn, media);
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

std::vector<Turn> parse_turns(const Data& stored, ParseOptions parsing, MediaSlots& media) {
  if (!stored.is_array() || stored.empty())
    rt::refuse("expected a list of turns under \"conversations\" or \"messages\"");
  std::vector<Turn> turns;
  for (const Data& one : stored) {
    Turn turn = parse_turn(one, parsing, media);
    // The model writes its text and all its calls before any tool runs, so they are one answer.
    if (is_call_turn(one) && !turns.empty() && turns.back().role == "assistant" &&
        turns.back().is_trained == turn.is_trained && turn.reasoning_key() == nullptr) {
      std::ranges::move(turn.calls, std::back_inserter(turns.back().calls));
    } else {
      turns.push_back(std::move(turn));
    }
  }
  return turns;
}

Data variables_of(const Data& stored) {
  Data variables = Data::object();
  const Data* given = filled(stored, {"chat_template_kwargs"});
  const Data all = given != nullptr ? unpacked(*given, "its chat_template_kwargs") : variables;
  if (!all.is_object())
    rt::refuse("its chat_template_kwargs are ", excerpt(all), ", expected an object");
  for (const auto& [name, value] : all.items()) {
    if (value.is_null()) continue;
    // apply_chat_template takes these for itself, and a record's text cannot spell a special token.
    if (name.ends_with("_token") ||
        tokenizers::is_among(name, {"messages", "tools", "documents", "add_generation_prompt",
                                    "continue_final_message", "chat_template"}))
      rt::refuse("its chat_template_kwargs set ", excerpt(name),
                 ", which a record cannot change there; remove that key");
    variables[name] = value;
  }
  return variables;
}

bool says_the_same(const Turn& a, const Turn& b) {
  return a.role == b.role && a.parts == b.parts && a.calls == b.calls && a.result == b.result &&
         a.is_trained == b.is_trained &&
         (a.reasoning_key() == nullptr) == (b.reasoning_key() == nullptr);
}

std::vector<Turn> turns_of(const Data& stored, ParseOptions parsing, MediaSlots& media) {
  const Data* first = stored.is_array() ? &stored : filled(stored, {"conversations"});
  const Data* second = filled(stored, {"messages"});
  if (first == nullptr && second == nullptr)
    return parse_turns(turns_from_fields(stored), parsing, media);
  refuse_any(stored, {"history"});
  std::vector<Turn> turns = parse_turns(first != nullptr ? *first : *second, parsing, media);
  // Some datasets give each conversation in both forms.
  MediaSlots again;
  if (first != nullptr && second != nullptr &&
      !std::ranges::equal(turns, parse_turns(*second, parsing, again), says_the_same))
    rt::refuse("it has both \"conversations\" and \"messages\", which differ; keep one");
  return turns;
}

// ms-swift fills in these placeholders from the record's "objects".
void refuse_grounding_slots(const Data& stored, const std::vector<Turn>& turns) {
  const auto has_slot = [](const Part& part) {
    return part.text.find("<bbox>") != std::string::npos ||
           part.text.find("<ref-object>") != std::string::npos;
  };
  if (filled(stored, {"objects"}) != nullptr && std::ranges::any_of(turns, [&](const Turn& turn) {
        return std::ranges::any_of(turn.parts, has_slot);
      }))
    rt::refuse(
        "its \"objects\" are meant to replace <bbox> or <ref-object>, which is not supported; "
        "write them into the text");
}

// LLaVA-Video marks a video with <image>.
void retag_videos(Record& record) {
  std::vector<Turn>& turns = record.conversation.turns;
  if (record.videos.empty() || !record.images.empty() ||
      std::ranges::any_of(turns, &Turn::video_count))
    return;
  for (Turn& turn : turns) {
    for (Part& part : turn.parts) part.kind = part.kind == Part::kImage ? Part::kVideo : part.kind;
  }
}

}  // namespace

Record parse_record(const Data& given, ParseOptions parsing) {
  const Data stored = reshaped(given);
  MediaSlots media;
  Record record{{turns_of(stored, parsing, media), tools_of(stored), variables_of(stored),
                 parsing.drops_reasoning}};
  std::vector<Turn>& turns = record.conversation.turns;
  refuse_any(stored, {"audio", "audios", "documents"});
  for (const char* key : kReasoningKeys) {
    if (!parsing.drops_reasoning && filled(stored, {key}) != nullptr)
      rt::refuse("it has \"", key, "\" outside its turns; move the reasoning into the answer, or ",
                 "set data.drop_reasoning=true");
  }
  media.assign(stored, record);
  retag_videos(record);
  refuse_grounding_slots(stored, turns);
  add_system_turn(stored, turns);

  if (parsing.is_prompt) {
    if (turns.back().role == "assistant") turns.pop_back();
    if (turns.empty() || turns.back().role == "assistant")
      rt::refuse(
          "it has nothing to reply to; end it with a question, or with a question and its answer");
    return record;
  }
  if (std::ranges::count(turns, "assistant", &Turn::role) == 0)
    rt::refuse(
        "it has no answer to train on; add a turn of the role assistant, a \"completion\" to a "
        "\"prompt\", or an \"output\" to an \"instruction\"");
  const auto mark = training_mark(stored);
  record.is_trained =
      (!mark || mark->is_trained) && std::ranges::any_of(turns, [](const Turn& turn) {
        return turn.role == "assistant" && turn.is_trained;
      });
  return record;
}

}  // namespace rt::chat
