#include "layout.h"

namespace rt::chat {
namespace {

constexpr const char* kLostAnswer = "the chat template drops or repeats an answer";

[[noreturn]] void refuse_lost_text(const Turn& turn, const std::string& system_prompt) {
  if (turn.role == "assistant" && turn.calls.empty()) rt::refuse(kLostAnswer);
  if (turn.role == "assistant")
    rt::refuse(
        "the chat template drops the text of an answer that also calls a tool; remove that text");
  if (turn.role == "tool")
    rt::refuse(
        "the chat template drops a tool's result; use a model whose template supports tools");
  const bool is_system = turn.role == "system";
  rt::refuse("the chat template drops ", is_system ? "the system turn" : "a question",
             "; remove that turn",
             is_system && !system_prompt.empty() ? " and set model.system_prompt to \"\"" : "",
             ", or set model.chat_format");
}

}  // namespace

Layout::Layout(const Renderer& renderer, const Conversation& conversation,
               bool add_generation_prompt)
    : dialect_(renderer.dialect()),
      rendered_(renderer.render(conversation, add_generation_prompt)),
      bytes_shown_(rendered_.sources.size()),
      anchors_of_turn_(conversation.turns.size()) {
  std::set<std::pair<size_t, size_t>> named_calls;
  for (const jinja::Span& span : text().spans()) {
    if (span.source < 0 || source_of(span).kind == Source::kOther) continue;
    const Source& source = source_of(span);
    bytes_shown_[span.source] += span.end - span.start;
    // Templates repeat a call's name or id before its result, which is not part of the answer.
    const bool is_name = source.kind == Source::kCallName || source.kind == Source::kCallId;
    if (is_name && !named_calls.emplace(source.turn, source.item).second) continue;
    // A position without bytes matters only if it is all that there is of a turn.
    if (span.start == span.end && !(source.kind == Source::kText && source.is_blank &&
                                    conversation.turns[source.turn].calls.empty()))
      continue;
    anchors_.push_back(span);
    if (source.turn == Source::kNoTurn) continue;
    Range& range = anchors_of_turn_[source.turn];
    range = {range.end == 0 ? anchors_.size() - 1 : range.start, anchors_.size()};
  }
}

Placement Layout::placement_of(size_t turn) const {
  const auto [first, last] = anchors_of_turn_[turn];
  if (first == last) rt::refuse(kLostAnswer);
  std::set<int> seen;
  for (size_t i = first; i < last; ++i) {
    const Source& source = source_of(anchors_[i]);
    const bool is_repeated = !seen.insert(anchors_[i].source).second &&
                             source.kind == Source::kText &&
                             anchors_[i].end - anchors_[i].start >= source.size && !source.is_blank;
    if (source.turn != turn || is_repeated) rt::refuse(kLostAnswer);
  }
  return {{anchors_[first].start, anchors_[last - 1].end},
          {first > 0 ? anchors_[first - 1].end : 0,
           last < anchors_.size() ? anchors_[last].start : text().size()},
          first > 0 ? anchors_[first - 1].source : -1};
}

bool Layout::shows_reasoning(size_t turn) const {
  const auto [first, last] = anchors_of_turn_[turn];
  return std::ranges::any_of(
      std::span(anchors_).subspan(first, last - first),
      [&](const jinja::Span& span) { return source_of(span).kind == Source::kReasoning; });
}

// Some templates name a call only by its id, whose source follows those of its name and arguments.
bool Layout::is_call_shown(size_t source) const {
  const size_t id = source + 2;
  return bytes_shown_[source] > 0 ||
         (id < bytes_shown_.size() && rendered_.sources[id].kind == Source::kCallId &&
          bytes_shown_[id] > 0);
}

// A model does not see the reasoning of earlier answers when it generates either, so a template may
// drop that. Any other reasoning would be lost without notice.
void Layout::check_reasoning(const Conversation& conversation, const Source& source) const {
  const Turn& turn = conversation.turns[source.turn];
  if (!turn.is_trained || conversation.may_drop_reasoning) return;
  const char* key = turn.reasoning_key();
  const bool is_earlier = std::ranges::count(std::span(conversation.turns).subspan(source.turn + 1),
                                             "assistant", &Turn::role) > 0;
  if (is_earlier && (key == nullptr || !dialect_.reasoning_keys.empty() ||
                     shows_reasoning(conversation.turns.size() - 1)))
    return;
  if (key == nullptr)
    rt::refuse("the chat template drops the reasoning before </think> in the last answer; use a ",
               "template that keeps it, or set data.drop_reasoning=true");
  rt::refuse("the chat template drops an answer's \"", key,
             "\"; move the reasoning into the answer's text, or set data.drop_reasoning=true");
}

void Layout::check_complete(const Conversation& conversation, bool may_drop_questions,
                            const std::string& system_prompt) const {
  constexpr const char* kAdvice = "; use a model whose template supports tools";
  for (size_t i = 0; i < rendered_.sources.size(); ++i) {
    const Source& source = rendered_.sources[i];
    if (bytes_shown_[i] > 0 || source.is_blank) continue;
    if (source.kind == Source::kTool)
      rt::refuse("the chat template drops the definition of tool ", source.item + 1, kAdvice,
                 ", or remove \"tools\"");
    if (source.kind == Source::kCallName && !is_call_shown(i))
      rt::refuse("the chat template drops a tool call", kAdvice,
                 ", with one call in each answer if it takes no more");
    if (source.kind == Source::kArguments)
      rt::refuse("the chat template drops a tool call's arguments", kAdvice);
    if (source.kind == Source::kReasoning) check_reasoning(conversation, source);
    if (source.kind != Source::kText) continue;
    const Turn& turn = conversation.turns[source.turn];
    if (!may_drop_questions || turn.role == "assistant" || turn.role == "tool")
      refuse_lost_text(turn, system_prompt);
  }
}

}  // namespace rt::chat
