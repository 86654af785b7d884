// Finds what a template expects by rendering short exchanges, since no model's files say it.
#include "renderer.h"

namespace rt::chat {
namespace {

constexpr const char* kArguments = R"({"town": "Oslo"})";

Data example_tools() {
  return Data::parse(R"([{"type": "function", "function": {
      "name": "look_up", "description": "Finds a town", "parameters": {"type": "object",
        "properties": {"town": {"type": "string", "description": "Its name"}},
        "required": ["town"]}}}])");
}

size_t bytes_shown(const std::optional<Rendered>& rendered, Source::Kind kind) {
  if (!rendered) return 0;
  size_t bytes = 0;
  for (const jinja::Span& span : rendered->text.spans())
    bytes +=
        span.source >= 0 && rendered->sources[span.source].kind == kind ? span.end - span.start : 0;
  return bytes;
}

}  // namespace

Renderer::Renderer(const std::string& source, const Data& variables, std::string image_token,
                   std::string video_token, bool drops_questions)
    : template_(source),
      variables_(jinja::Value::from_json(variables)),
      image_token_(std::move(image_token)),
      video_token_(std::move(video_token)),
      drops_questions_(drops_questions) {
  fits_ = probe_exchange();
  if (!fits_) {
    dialect_.needs_tools = true;
    dialect_.needs_tools = fits_ = probe_exchange();
  }
  if (!fits_) return;
  probe_calls();
  probe_roles();
  probe_reasoning();
  Conversation question = exchange();
  question.turns.pop_back();
  const auto with = attempt(question, /*add_generation_prompt=*/true), without = attempt(question);
  dialect_.has_generation_prompt = with && without && with->text.bytes() != without->text.bytes();
}

Conversation Renderer::exchange() const {
  Conversation talk{{{"user"}, Turn::with_text("assistant", "Quite so")}};
  if (!image_token_.empty()) talk.turns[0].add_image(/*has_own_line=*/true);
  talk.turns[0].add_text("Well, is it?");
  if (dialect_.needs_tools) talk.tools = example_tools();
  return talk;
}

Conversation Renderer::tool_exchange() const {
  // Mistral's templates insist on ids of nine characters.
  constexpr const char* kId = "a1b2c3d4e";
  Conversation talk{{Turn::with_text("user", "Where is it?"),
                     {"assistant"},
                     Turn::with_text("tool", "Far north")},
                    example_tools()};
  talk.turns[1].calls.push_back(
      {{"id", kId},
       {"type", "function"},
       {"function", {{"name", "look_up"}, {"arguments", Data::parse(kArguments)}}}});
  talk.turns[2].fields = {{"name", "look_up"}, {"tool_call_id", kId}};
  return talk;
}

std::optional<Rendered> Renderer::attempt(const Conversation& conversation,
                                          bool add_generation_prompt) const {
  try {
    return render(conversation, add_generation_prompt);
  } catch (const rt::Error&) {
    return {};
  }
}

// Returns whether the template accepts the turns, and keeps their texts and images.
bool Renderer::shows(const Conversation& conversation, bool add_generation_prompt) const {
  const auto rendered = attempt(conversation, add_generation_prompt);
  const auto has = [&](std::string_view text) {
    return rendered->text.find(text) != std::string::npos;
  };
  // A template that expects a string may print a list of parts as Python or as JSON.
  if (!rendered || has("'type': 'text'") || has(R"("type": "text")")) return false;
  return std::ranges::all_of(conversation.turns, [&](const Turn& turn) {
    return std::ranges::all_of(turn.parts, [&](const Part& part) {
      if (part.kind == Part::kImage) return has(image_token_);
      return has(part.text) || (drops_questions_ && turn.role == "user");
    });
  });
}

// A processor would pass lists, and a tokenizer strings. If nothing works, strings are left, since
// their error is the clearest.
bool Renderer::probe_exchange() {
  std::vector<std::set<std::string>> ways{{"user", "assistant"}, {"user"}, {}};
  if (image_token_.empty() && !drops_questions_) std::ranges::reverse(ways);
  for (const std::set<std::string>& roles : ways) {
    dialect_.roles_with_parts = roles;
    if (shows(exchange())) return true;
  }
  dialect_.roles_with_parts.clear();
  return false;
}

// Finds a form of content for the other roles, and which roles accept both a string and a list.
void Renderer::probe_roles() {
  const auto works = [&](const std::string& role) {
    Conversation talk = role == "tool" ? tool_exchange() : exchange();
    if (role != "system") return shows(talk);
    talk.turns.insert(talk.turns.begin(), Turn::with_text("system", "Be quite brief"));
    if (shows(talk)) return true;
    // Some templates show the system turn only before an open question.
    talk.turns.pop_back();
    return shows(talk, /*add_generation_prompt=*/true);
  };
  std::set<std::string>& with_parts = dialect_.roles_with_parts;
  const auto flip = [&](const std::string& role) {
    if (with_parts.erase(role) == 0) with_parts.insert(role);
  };
  // A tool's result may hold images, like a question.
  if (with_parts.contains("user")) flip("tool");
  for (const char* role : {"system", "tool"}) {
    if (works(role)) continue;
    flip(role);
    if (!works(role) && !with_parts.contains("assistant")) flip(role);
  }
  std::set<std::string> both;
  for (const char* role : {"system", "user", "assistant", "tool"}) {
    flip(role);
    if (works(role)) both.insert(role);
    flip(role);
  }
  dialect_.roles_with_both = both;
}

void Renderer::probe_calls() {
  Conversation talk = tool_exchange();
  talk.turns.pop_back();
  // With the wrong form of no content, a template prints "None" or an empty turn, or fails.
  std::optional<Rendered> best;
  Dialect chosen = dialect_;
  for (const bool takes_objects : {true, false}) {
    if (best) break;
    for (const auto absence : {Dialect::kEmptyString, Dialect::kNone, Dialect::kNoKey}) {
      dialect_.takes_object_arguments = takes_objects;
      dialect_.call_content = absence;
      auto rendered = attempt(talk);
      if (bytes_shown(rendered, Source::kArguments) == 0 ||
          (best && best->text.size() <= rendered->text.size()))
        continue;
      best = std::move(rendered);
      chosen = dialect_;
    }
  }
  dialect_ = chosen;
  const auto renders_the_same = [&](const Conversation& changed) {
    const auto rendered = attempt(changed);
    return best && rendered && rendered->text.bytes() == best->text.bytes();
  };
  // Most templates would print a string of arguments with a second layer of quotes.
  Conversation with_string = talk;
  with_string.turns[1].calls[0]["function"]["arguments"] = kArguments;
  dialect_.takes_string_arguments = true;
  dialect_.takes_string_arguments = renders_the_same(with_string);

  talk.tools[0] = Data(talk.tools[0]["function"]);
  const auto bare = attempt(talk);
  dialect_.takes_bare_tools = bare && bare->text.find("Finds a town") != std::string::npos;
}

void Renderer::probe_reasoning() {
  std::vector<std::string> shown;
  for (const char* key : kReasoningKeys) {
    const bool is_shown =
        std::ranges::any_of(std::array{exchange(), tool_exchange()}, [&](Conversation talk) {
          talk.turns[1].fields[key] = "Let me see";
          return bytes_shown(attempt(talk), Source::kReasoning) > 0;
        });
    if (is_shown) shown.emplace_back(key);
  }
  dialect_.reasoning_keys = shown;
}

}  // namespace rt::chat
