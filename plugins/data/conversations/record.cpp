#include "record.h"

namespace conversations {
namespace {

using nlohmann::json;
using vlm_inputs::kImageMark;
using vlm_inputs::Turn;

// Null if the object has none of the keys, or null there.
const json* first_of(const json& object, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (object.contains(key) && !object.at(key).is_null()) return &object.at(key);
  }
  return nullptr;
}

std::string text_in(const json* value, const char* what) {
  if (value == nullptr || !value->is_string())
    rt::refuse(what, " is ", value == nullptr ? "missing" : value->type_name(),
               ", expected a string");
  return *value;
}

// As tables save a value that is absent.
bool is_blank(const json* value) {
  return value == nullptr ||
         (value->is_string() ? value->get<std::string>().empty() : value->empty());
}

// Passing over these would change what the record means.
void refuse_any(const json& object, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (!is_blank(first_of(object, {key})))
      rt::refuse("it has \"", key, "\", which is not supported; remove it");
  }
}

std::string role_of(const json& turn) {
  static const std::map<std::string, std::string> roles{{"system", "system"},
                                                        {"human", "user"},
                                                        {"user", "user"},
                                                        {"gpt", "assistant"},
                                                        {"assistant", "assistant"}};
  const std::string given = text_in(first_of(turn, {"from", "role"}), "a turn's role");
  const auto found = roles.find(files::lower_case(given));
  if (found == roles.end())
    rt::refuse("got the role ", json(given), ", expected system, user, human, assistant or gpt");
  return found->second;
}

// LLaVA moves a question's one picture to its front.
std::string with_mark_in_front(const std::string& text) {
  const size_t at = text.find(kImageMark);
  if (at == std::string::npos || at != text.rfind(kImageMark)) return text;
  return rt::text(kImageMark, "\n",
                  tokenizers::trim(tokenizers::replace_all(text, kImageMark, "")));
}

void add_part(const json& part, Turn& turn, Record& record) {
  const std::string type = text_in(first_of(part, {"type"}), "a part's type");
  if (type == "text")
    return turn.add_text(text_in(first_of(part, {"text", "content"}), "a part's text"));
  if (type != "image" && type != "image_url")
    rt::refuse("got a part of the type ", json(type), ", expected text or image");
  turn.add_picture(/*has_own_line=*/true);
  if (const json* named = first_of(part, {"image", "path", "url", "image_url"}))
    record.pictures.push_back(
        text_in(named->is_object() ? first_of(*named, {"url"}) : named, "a part's picture"));
}

}  // namespace

Record parse_record(const json& json, bool has_marks) {
  const auto* turns = json.is_array() ? &json : first_of(json, {"conversations", "messages"});
  if (turns == nullptr || !turns->is_array() || turns->empty())
    rt::refuse("expected a list of turns under \"conversations\" or \"messages\"");
  refuse_any(json, {"video", "videos", "audio", "audios", "tools"});
  Record record;
  if (const auto* named = first_of(json, {"image", "images"})) {
    if (named->is_object()) text_in(named, "its picture");
    for (const auto& one : *named) record.pictures.push_back(text_in(&one, "its picture"));
    std::erase(record.pictures, "");
  }
  for (const auto& stored : *turns) {
    Turn turn{role_of(stored)};
    refuse_any(stored, {"tool_calls", "function_call"});
    if (const auto* weight = first_of(stored, {"weight"}); weight != nullptr && *weight != 1)
      rt::refuse("a turn has the weight ", *weight,
                 ", but every answer counts alike here; remove it");
    const bool is_llava = stored.contains("from");
    const auto* content = first_of(stored, {"value", "content"});
    if (content != nullptr && content->is_array()) {
      for (const auto& part : *content) add_part(part, turn, record);
    } else if (const std::string text = text_in(content, "a turn's text");
               turn.role == "assistant" || !has_marks) {
      turn.add_text(text);
    } else {
      turn.add_marked(is_llava ? with_mark_in_front(text) : text);
    }
    // LLaVA drops an answer that comes before any question.
    if (!(is_llava && record.turns.empty() && turn.role == "assistant"))
      record.turns.push_back(std::move(turn));
  }
  if (record.turns.empty()) rt::refuse("it has no question");
  if (const auto* system = first_of(json, {"system"}); !is_blank(system)) {
    if (record.turns.front().role == "system")
      rt::refuse("it has both \"system\" and a system turn; keep one");
    record.turns.insert(record.turns.begin(), {"system", {text_in(system, "its system prompt")}});
  }
  return record;
}

}  // namespace conversations
