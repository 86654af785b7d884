#include "renderer.h"

#include "jinja/printing.h"
#include "record/tools.h"

namespace rt::chat {

using jinja::Dict;
using jinja::List;
using jinja::Text;
using jinja::Value;

// Builds a template's variables. Sources are numbered in order, so that a conversation and its
// first turns agree on their numbers.
class Renderer::Messages {
 public:
  explicit Messages(const Renderer& renderer) : renderer_(renderer), dialect_(renderer.dialect_) {}

  Value variables_of(const Conversation& conversation, bool add_generation_prompt) {
    Dict variables = renderer_.variables_.dict();
    for (const auto& [name, value] : conversation.variables.items())
      assign(variables, name, other(value));
    assign(variables, "tools", tools_of(conversation.tools));
    assign(variables, "documents", nullptr);
    assign(variables, "add_generation_prompt", add_generation_prompt);
    List messages;
    for (turn_ = 0; turn_ < conversation.turns.size(); ++turn_)
      messages.push_back(message_of(conversation.turns[turn_]));
    assign(variables, "messages", std::move(messages));
    return variables;
  }

  std::vector<Source> sources{{Source::kOther}};

 private:
  static Value other(const Data& data) { return Value::from_json(data, 0); }

  Value traced(const Data& data, Source::Kind kind, size_t item = 0) {
    sources.push_back({kind, turn_, item, 0, data.empty()});
    return Value::from_json(data, static_cast<int>(sources.size() - 1));
  }

  Text traced_text(std::string_view text, Source::Kind kind) {
    sources.push_back({kind, turn_, 0, text.size(), tokenizers::trim(text).empty()});
    return {text, static_cast<int>(sources.size() - 1)};
  }

  Value tools_of(const Data& tools) {
    if (tools.is_null()) return nullptr;
    List list;
    for (const Data& tool : tools) {
      const bool is_wrapped = !dialect_.takes_bare_tools && tool.contains("name");
      list.push_back(traced(is_wrapped ? Data{{"type", "function"}, {"function", tool}} : tool,
                            Source::kTool, list.size()));
    }
    return list;
  }

  // Templates cut reasoning out of an answer's text by these tags.
  Text answer_text(std::string_view text) {
    constexpr std::string_view kOpening = "<think>", kClosing = "</think>";
    const size_t end = text.find(kClosing), opening = text.substr(0, end).find(kOpening);
    if (end == std::string_view::npos) return traced_text(text, Source::kText);
    const size_t start = opening == std::string_view::npos ? 0 : opening + kOpening.size();
    const size_t rest = end + kClosing.size();
    Text whole;
    const auto add = [&](size_t from, size_t to, Source::Kind kind, bool is_tag) {
      if (from < to) whole.append(traced_text(text.substr(from, to - from), kind));
      if (from < to && is_tag) sources.back().is_blank = true;
    };
    add(0, start, Source::kReasoning, /*is_tag=*/true);
    add(start, end, Source::kReasoning, /*is_tag=*/false);
    add(end, rest, Source::kReasoning, /*is_tag=*/true);
    whole.append(traced_text(text.substr(rest), Source::kText));
    return whole;
  }

  Value content_of(const Turn& turn) {
    if (!turn.result.is_null()) return traced(turn.result, Source::kText);
    const bool is_answer = turn.role == "assistant",
               has_media = turn.image_count() + turn.video_count() > 0;
    if (is_answer && has_media)
      rt::refuse("an answer has an image or a video; only a question may");
    const bool is_list = dialect_.roles_with_both.contains(turn.role) && !has_media
                             ? turn.is_list
                             : dialect_.roles_with_parts.contains(turn.role);
    List list;
    Text joined;
    for (const Part& part : turn.parts.empty() ? std::vector<Part>(1) : turn.parts) {
      if (part.kind == Part::kText) {
        const Value text =
            is_answer ? answer_text(part.text) : traced_text(part.text, Source::kText);
        // Templates differ in what they call a part's text.
        list.emplace_back(Dict{{"type", "text"}, {"text", text}, {"content", text}});
        joined.append(text.text());
      } else {
        const bool is_image = part.kind == Part::kImage;
        list.emplace_back(Dict{{"type", is_image ? "image" : "video"}});
        joined.append(is_image ? renderer_.image_token_ : renderer_.video_token_)
            .append(part.has_own_line ? "\n" : "");
      }
    }
    return is_list ? Value(std::move(list)) : Value(std::move(joined));
  }

  Value arguments_of(const Data& given, size_t number) {
    const Data object = unpacked(given, "a tool call's arguments");
    Data passed = given;
    if (given.is_string() && !dialect_.takes_string_arguments) passed = object;
    if (given.is_object() && !dialect_.takes_object_arguments)
      passed = jinja::to_json(Value::from_json(given)).bytes();
    Value arguments = traced(passed, Source::kArguments, number);
    sources.back().is_blank = object.empty();
    return arguments;
  }

  Value call_of(const Data& call, size_t number) {
    const Data& named = call.at("function");
    Dict whole = other(call).dict(), function = other(named).dict();
    assign(function, "name", traced(named.at("name"), Source::kCallName, number));
    assign(function, "arguments", arguments_of(named.at("arguments"), number));
    assign(whole, "function", std::move(function));
    if (call.contains("id")) assign(whole, "id", traced(call.at("id"), Source::kCallId, number));
    return whole;
  }

  void add_reasoning(const Turn& turn, const char* key, Dict& message) {
    const Value reasoning =
        traced_text(turn.fields.at(key).get_ref<const std::string&>(), Source::kReasoning);
    assign(message, key, reasoning);
    const std::vector<std::string>& shown = dialect_.reasoning_keys;
    if (turn.is_trained && !shown.empty() && std::ranges::count(shown, key) == 0)
      assign(message, shown[0], reasoning);
  }

  Value message_of(const Turn& turn) {
    Dict message{{"role", turn.role}};
    const bool only_calls =
        !turn.calls.empty() &&
        std::ranges::all_of(turn.parts, [](const Part& part) { return part == Part(); });
    if (!only_calls || dialect_.call_content == Dialect::kEmptyString) {
      message.emplace_back("content", content_of(turn));
    } else if (dialect_.call_content == Dialect::kNone) {
      message.emplace_back("content", nullptr);
    }
    const Value fields = other(turn.fields);
    message.insert(message.end(), fields.dict().begin(), fields.dict().end());
    if (const char* key = turn.reasoning_key()) add_reasoning(turn, key, message);
    List calls;
    for (const Data& call : turn.calls) calls.push_back(call_of(call, calls.size()));
    if (!calls.empty()) message.emplace_back("tool_calls", std::move(calls));
    return message;
  }

  const Renderer& renderer_;
  const Dialect& dialect_;
  size_t turn_ = Source::kNoTurn;
};

Rendered Renderer::render(const Conversation& conversation, bool add_generation_prompt) const {
  Messages messages(*this);
  const Value variables = messages.variables_of(conversation, add_generation_prompt);
  try {
    return {template_.trace(variables), std::move(messages.sources)};
  } catch (const rt::Error& error) {
    const bool lacks_tools = dialect_.needs_tools && conversation.tools.is_null();
    rt::refuse("the chat template says: ", error.what(),
               lacks_tools ? "; it is only for records with \"tools\"" : "");
  }
}

}  // namespace rt::chat
