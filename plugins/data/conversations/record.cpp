#include "record.h"

#include <map>
#include <optional>

#include <runtime/kit/tokenizers/text.hpp>

namespace conversations {
namespace {

using nlohmann::json;
using rt::chat::kImagePlaceholder;
using rt::chat::Turn;

using Keys = std::initializer_list<const char*>;

// Tables store a missing value as null or as an empty value.
bool is_blank(const json& value) {
  return value.is_string() ? value.get_ref<const std::string&>().empty() : value.empty();
}

// Returns the value under any of these synonymous keys, or null. A blank value loses to another.
const json* value_of(const json& object, Keys keys) {
  const json* found = nullptr;
  const char* found_key = nullptr;
  for (const char* key : keys) {
    if (!object.contains(key) || object.at(key).is_null()) continue;
    const json& value = object.at(key);
    if (found == nullptr || is_blank(*found)) {
      found = &value;
      found_key = key;
    } else if (!is_blank(value) && value != *found && value != json::array({*found})) {
      rt::refuse("it has both \"", found_key, "\" and \"", key, "\", which differ; keep one");
    }
  }
  return found;
}

const json* filled(const json& object, Keys keys) {
  const json* value = value_of(object, keys);
  return value == nullptr || is_blank(*value) ? nullptr : value;
}

std::string text_in(const json* value, const char* what) {
  if (value == nullptr || !value->is_string())
    rt::refuse(what, " is ", value == nullptr ? "missing" : value->type_name(),
               ", expected a string");
  return *value;
}

// Ignoring these keys would change what the record means.
void refuse_any(const json& object, Keys keys) {
  for (const char* key : keys) {
    if (filled(object, {key}) != nullptr)
      rt::refuse("it has \"", key, "\", which is not supported; remove it");
  }
}

// A key that tells other trainers whether to train on something, and its value.
struct Mark {
  const char* key;
  bool is_trained;
};

// If there are several marks, one that disables training wins.
std::optional<Mark> training_mark(const json& object) {
  refuse_any(object, {"train_detail"});
  std::optional<Mark> mark;
  for (const char* key :
       {"weight", "loss", "loss_scale", "loss_weight", "loss_mask", "step_loss_mask", "train",
        "training", "trainable", "masked", "label", "kto_tag"}) {
    const json* value = filled(object, {key});
    const std::string_view name = key;
    if (value == nullptr) continue;
    if (name == "label" && !value->is_boolean()) {
      if (*value != 0 && *value != "false") continue;  // a class label or a note
      rt::refuse("it has \"label\": ", *value,
                 ", which may be a class or mark an unwanted answer; ",
                 "write false to leave the answer out, or rename the key");
    }
    if (!value->is_boolean() && *value != 0 && *value != 1) {
      rt::refuse("it has \"", key,
                 "\": ", rt::tokenizers::to_valid_utf8(value->dump().substr(0, 40)),
                 ", expected true, false, 1 or 0: an answer is trained on entirely or not at all");
    }
    const bool is_set = *value == true || *value == 1;
    if (!mark || mark->is_trained) mark = {key, is_set != (name == "masked")};
  }
  return mark;
}

std::string role_of(const json& turn) {
  static const std::map<std::string, std::string> roles{{"system", "system"},
                                                        {"human", "user"},
                                                        {"user", "user"},
                                                        {"gpt", "assistant"},
                                                        {"assistant", "assistant"}};
  const std::string given = text_in(value_of(turn, {"from", "role"}), "a turn's role");
  const auto found = roles.find(rt::files::lower_case(given));
  if (found == roles.end())
    rt::refuse("got the role ", json(given), ", expected system, user, human, assistant or gpt");
  return found->second;
}

// LLaVA moves a question's only image to the front.
std::string with_placeholder_first(const std::string& text) {
  const size_t at = text.find(kImagePlaceholder);
  if (at == std::string::npos || at != text.rfind(kImagePlaceholder)) return text;
  return rt::text(kImagePlaceholder, "\n",
                  rt::tokenizers::trim(rt::tokenizers::replace_all(text, kImagePlaceholder, "")));
}

// For an image part, appends its name to `images`. The name is empty if the record lists it
// instead.
void add_part(const json& part, Turn& turn, std::vector<std::string>& images) {
  const std::string type = text_in(value_of(part, {"type"}), "a part's type");
  const bool is_trained = turn.role == "assistant" && turn.is_trained;
  if (const auto mark = training_mark(part); mark && mark->is_trained != is_trained)
    rt::refuse("a part has \"", mark->key, "\", but only a whole answer can be marked");
  if (type == "text")
    return turn.add_text(text_in(value_of(part, {"text", "content"}), "a part's text"));
  if (type != "image" && type != "image_url")
    rt::refuse("got a part of the type ", json(type), ", expected text or image");
  refuse_any(part, {"base64"});
  turn.add_image(/*has_own_line=*/true);
  const json* named = filled(part, {"image", "path", "url", "image_url"});
  if (named != nullptr && named->is_object())
    named = named->contains("url") ? &named->at("url") : named;
  images.push_back(named != nullptr ? text_in(named, "a part's image") : "");
}

// Returns the keys that the chat template gets besides the role and the content.
json fields_of(const json& stored, ParseOptions parsing) {
  json fields = json::object();
  for (const auto& [key, value] : stored.items()) {
    const bool is_reasoning = std::ranges::count(rt::chat::kReasoningKeys, key) > 0;
    if (value.is_null() || (is_reasoning && parsing.drops_reasoning) ||
        rt::tokenizers::is_among(key, {"from", "role", "value", "content", "tool_calls"}))
      continue;
    if (is_reasoning && !is_blank(value)) text_in(&value, "a turn's reasoning");
    fields[key] = value;
  }
  if (!parsing.drops_reasoning)
    // Refuses keys that disagree.
    value_of(stored, {"reasoning_content", "reasoning", "thinking", "thought"});
  return fields;
}

Turn parse_turn(const json& stored, ParseOptions parsing, std::vector<std::string>& images) {
  Turn turn{role_of(stored)};
  refuse_any(stored, {"tool_calls", "function_call", "tools", "functions", "refusal", "audio",
                      "image", "images", "reasoning_details", "thinking_blocks"});
  if (const auto mark = training_mark(stored)) {
    if (mark->is_trained && turn.role != "assistant")
      rt::refuse("a ", turn.role, " turn is marked by \"", mark->key,
                 "\" to be trained on, but only answers are; remove that key");
    turn.is_trained = mark->is_trained;
  }
  turn.fields = fields_of(stored, parsing);
  const json* content = value_of(stored, {"value", "content"});
  turn.is_list = content != nullptr && content->is_array();
  if (turn.is_list) {
    for (const json& part : *content) add_part(part, turn, images);
  } else if (const std::string text = text_in(content, "a turn's text");
             turn.role == "assistant" || !parsing.has_placeholders) {
    turn.add_text(text);
  } else {
    turn.add_with_placeholders(stored.contains("from") ? with_placeholder_first(text) : text);
    images.resize(images.size() + turn.image_count());
  }
  return turn;
}

std::vector<std::string> listed_images(const json& record) {
  std::vector<std::string> names;
  if (const json* named = filled(record, {"image", "images"})) {
    if (named->is_object()) text_in(named, "its image");
    for (const json& one : *named) names.push_back(text_in(&one, "its image"));
  }
  std::erase(names, "");
  return names;
}

// Fills the image slots that have no name from the record's list, in order.
std::vector<std::string> joined(std::vector<std::string> places, std::vector<std::string> listed) {
  if (places == listed) return places;
  auto next = listed.begin();
  for (std::string& place : places) {
    if (place.empty() && next != listed.end()) place = *next++;
  }
  places.insert(places.end(), next, listed.end());
  std::erase(places, "");
  return places;
}

void add_system_turn(const json& stored, std::vector<Turn>& turns) {
  const json* prompt = filled(stored, {"system", "system_prompt"});
  if (prompt == nullptr) return;
  Turn system = Turn::with_text("system", text_in(prompt, "its system prompt"));
  if (turns.front().role != "system") {
    turns.insert(turns.begin(), std::move(system));
  } else if (turns.front().parts != system.parts) {
    rt::refuse("it has both \"system\" and a system turn, which differ; keep one");
  }
}

std::vector<Turn> parse_turns(const json* stored, ParseOptions parsing,
                              std::vector<std::string>& images) {
  if (stored == nullptr || !stored->is_array() || stored->empty())
    rt::refuse("expected a list of turns under \"conversations\" or \"messages\"");
  std::vector<Turn> turns;
  for (const json& turn : *stored) turns.push_back(parse_turn(turn, parsing, images));
  return turns;
}

bool says_the_same(const Turn& a, const Turn& b) {
  return a.role == b.role && a.parts == b.parts && a.is_trained == b.is_trained &&
         (a.reasoning_key() == nullptr) == (b.reasoning_key() == nullptr);
}

}  // namespace

Record parse_record(const json& json, ParseOptions parsing) {
  const auto* first = json.is_array() ? &json : filled(json, {"conversations"});
  const auto* second = filled(json, {"messages"});
  std::vector<std::string> images, images_again;
  Record record{parse_turns(first != nullptr ? first : second, parsing, images), {}};
  // Some datasets give each conversation in both forms.
  if (first != nullptr && second != nullptr &&
      !std::ranges::equal(record.turns, parse_turns(second, parsing, images_again), says_the_same))
    rt::refuse("it has both \"conversations\" and \"messages\", which differ; keep one");
  refuse_any(json, {"video", "videos", "audio", "audios", "tools", "functions", "documents",
                    "history", "chat_template_kwargs"});
  for (const char* key : rt::chat::kReasoningKeys) {
    if (!parsing.drops_reasoning && filled(json, {key}) != nullptr)
      rt::refuse("it has \"", key, "\" outside its turns; move the reasoning into the answer, or ",
                 "set data.drop_reasoning=true");
  }
  record.images = joined(images, listed_images(json));
  add_system_turn(json, record.turns);

  if (std::ranges::count(record.turns, "assistant", &Turn::role) == 0)
    rt::refuse("it has no answer to train on; add a turn of the role assistant");
  const auto mark = training_mark(json);
  record.is_trained =
      (!mark || mark->is_trained) && std::ranges::any_of(record.turns, [](const Turn& turn) {
        return turn.role == "assistant" && turn.is_trained;
      });
  return record;
}

}  // namespace conversations
