#include "answers.h"

#include <map>

namespace rt::chat {
namespace {

using tokenizers::trim;

Conversation first_turns(const Conversation& conversation, size_t count) {
  const auto turns = std::span(conversation.turns).first(count);
  return {{turns.begin(), turns.end()}, conversation.tools, conversation.variables};
}

// Returns the {% generation %} blocks, or none if one holds more than an answer, since questions
// and tool results are never trained on.
std::vector<Range> generation_blocks(const Conversation& conversation, const Layout& layout) {
  std::vector<Range> blocks;
  int depth = 0;
  size_t turn = Source::kNoTurn;  // that of the open block
  for (const jinja::Span& span : layout.text().spans()) {
    if (depth == 0) turn = Source::kNoTurn;
    if (span.source == jinja::kGenerationStart) {
      if (depth == 0) blocks.push_back({span.start, span.start});
      ++depth;
    } else if (span.source == jinja::kGenerationEnd && depth > 0) {
      blocks.back().end = span.end;
      --depth;
    }
    if (depth == 0 || span.source < 0 || layout.source_of(span).kind == Source::kOther) continue;
    const size_t owner = layout.source_of(span).turn;
    if (turn == Source::kNoTurn) turn = owner;
    if (owner == Source::kNoTurn || owner != turn || conversation.turns[owner].role != "assistant")
      return {};
  }
  std::erase_if(blocks, [](const Range& block) { return block.start == block.end; });
  return blocks;
}

// Removes the blocks of the answer that ends at `end` from `blocks`, and returns them.
std::span<const Range> take_blocks(std::span<const Range>& blocks, const Placement& place,
                                   size_t end) {
  const auto after = std::ranges::partition_point(
      blocks, [&](const Range& block) { return block.start < end || block.end <= place.room.end; });
  const std::span<const Range> taken(blocks.begin(), after);
  blocks = {after, blocks.end()};
  return taken;
}

}  // namespace

// Finds where the model takes over from the prompt, in the template's text before an answer.
class AnswerFinder::Openings {
 public:
  Openings(const Renderer& renderer, const Conversation& conversation, const Layout& layout)
      : renderer_(renderer), conversation_(conversation), layout_(layout) {}

  size_t start_of(size_t turn, const Placement& place) {
    const std::string_view gap = layout_.bytes(place.room.start, place.own.start);
    const bool is_bare = conversation_.turns[turn].calls.empty() && !layout_.shows_reasoning(turn);
    if (turn == 0) {
      if (!conversation_.turns[turn].calls.empty())
        rt::refuse("it opens with a tool call; put a question before that");
      return place.own.start;
    }
    // Rendering every prefix would take quadratic time, and equal gaps divide in the same place.
    const auto [known, is_new] =
        known_.try_emplace({gap, conversation_.turns[turn - 1].role, is_bare});
    if (is_new) known->second = prompted_bytes(turn, place, gap, is_bare);
    return place.room.start + known->second;
  }

 private:
  size_t prompted_bytes(size_t turn, const Placement& place, std::string_view gap,
                        bool is_bare) const {
    if (const auto prompt = prompt_after(turn, place.previous_source);
        prompt && gap.starts_with(*prompt)) {
      // Without a generation prompt, the rest of the gap may be the answer's header.
      if (!is_bare || renderer_.dialect().has_generation_prompt ||
          trim(gap.substr(prompt->size())).empty())
        return prompt->size();
    }
    if (is_bare) return gap.size();
    // The template has rewritten the prompt, as when it removes an opening <think> from earlier
    // turns. What it also puts before an answer of plain text then counts as the prompt.
    Conversation plain = first_turns(conversation_, turn);
    plain.turns.push_back(Turn::with_text("assistant", "Quite so"));
    const Layout other(renderer_, plain);
    const Placement there = other.placement_of(turn);
    const std::string_view usual = other.bytes(there.room.start, there.own.start);
    const size_t common = std::ranges::mismatch(gap, usual).in1 - gap.begin();
    // Two different tags may begin with the same bytes.
    return common == usual.size() ? common : gap.substr(0, common).find_last_of(">] \n") + 1;
  }

  // Returns the end of the prompt for `turn`, if that follows the same piece of the conversation.
  std::optional<std::string> prompt_after(size_t turn, int source) const {
    try {
      const Layout prompt(renderer_, first_turns(conversation_, turn),
                          /*add_generation_prompt=*/true);
      const jinja::Span last =
          prompt.anchors().empty() ? jinja::Span{0, 0, -1} : prompt.anchors().back();
      if (last.source == source) return std::string(prompt.bytes(last.end, prompt.text().size()));
    } catch (const rt::Error&) {
      return {};  // a template may insist on a question before its generation prompt
    }
    return {};
  }

  const Renderer& renderer_;
  const Conversation& conversation_;
  const Layout& layout_;
  std::map<std::tuple<std::string_view, std::string_view, bool>, size_t> known_;
};

AnswerFinder::AnswerFinder(const Renderer& renderer, const tokenizers::Tokenizer& tokenizer,
                           std::set<int64_t> media_ids, std::optional<int64_t> eos_id,
                           bool is_plain)
    : renderer_(renderer),
      tokenizer_(tokenizer),
      media_ids_(std::move(media_ids)),
      is_plain_(is_plain) {
  probe_answer();
  if (eos_id) end_ids_.insert(*eos_id);
  try {
    probe_call();
  } catch (const rt::Error&) {
    after_call_.clear();  // the template takes no tools, which matters only to a record with some
  }
}

// A special token that the conversation itself spells is ordinary text.
std::vector<Special> AnswerFinder::specials_of(const jinja::Text& text) const {
  const std::string_view whole = text.bytes();
  std::string masked = text.bytes();
  for (auto span = text.spans().begin(); span != text.spans().end();) {
    // Adjacent pieces could spell a token together.
    Range run{span->start, span->end};
    for (++span; span != text.spans().end() && span->start == run.end; ++span) run.end = span->end;
    for (const auto& [piece, id] :
         tokenizer_.added().split_at_special(whole.substr(run.start, run.end - run.start))) {
      if (id)
        masked.replace(trim(piece).data() - whole.data(), trim(piece).size(), trim(piece).size(),
                       '\1');
    }
  }
  std::vector<Special> specials;
  const auto range_of = [&](std::string_view part) {
    const size_t start = part.data() - masked.data();
    return Range{start, start + part.size()};
  };
  for (const auto& [piece, id] : tokenizer_.added().split_at_special(masked)) {
    if (id)
      specials.push_back(
          {range_of(trim(piece).empty() ? piece : trim(piece)), range_of(piece), *id});
  }
  return specials;
}

// Returns the special tokens from `start` up to `end`, or up to an image or a video before that.
std::span<const Special> AnswerFinder::specials_in(const std::vector<Special>& specials,
                                                   size_t start, size_t end) const {
  const auto first = std::ranges::partition_point(
      specials, [&](const Special& one) { return one.spelling.start < start; });
  return {first, std::find_if(first, specials.end(), [&](const Special& one) {
            return one.spelling.end > end || media_ids_.contains(one.id);
          })};
}

// `talk` has an answer as its second turn. Returns what a third turn adds up to its first special
// token, which becomes an end token. The result is empty if other text comes first.
std::string AnswerFinder::probe_next_opening(const Conversation& talk) {
  const Layout closed(renderer_, first_turns(talk, 2)), continued(renderer_, talk);
  const Placement place = continued.placement_of(1);
  const size_t start = place.own.end + closed.text().size() - closed.placement_of(1).own.end;
  const std::vector<Special> specials = specials_of(continued.text());
  const auto next = specials_in(specials, start, place.room.end);
  if (next.empty() || !trim(continued.bytes(start, next[0].spelling.start)).empty()) return "";
  end_ids_.insert(next[0].id);
  return std::string(continued.bytes(start, next[0].spelling.end));
}

void AnswerFinder::probe_answer() {
  Conversation talk = renderer_.exchange();
  const Layout layout(renderer_, talk);
  const Placement place = layout.placement_of(1);
  if (!renderer_.fits()) rt::refuse("it drops a question or its image");
  const tokenizers::Ids ids =
      tokenizer_.encode(layout.bytes(place.own.start, place.room.end), /*is_first=*/false);
  if (ids.empty()) rt::refuse("an answer gives no tokens");
  const std::vector<Special> specials = specials_of(layout.text());
  const auto next = specials_in(specials, place.own.end, place.room.end);
  if (is_plain_ || !next.empty()) {
    end_ids_.insert(is_plain_ ? ids.back() : next[0].id);
    return;
  }
  talk.turns.push_back(Turn::with_text("user", "Is that all?"));
  if (trim(layout.bytes(place.own.end, place.room.end)).empty())
    after_answer_ = probe_next_opening(talk);
  if (after_answer_.empty())
    rt::refuse("no special token follows an answer, so a model could not learn to stop");
}

// A call may end with a token of its own, and have other special tokens inside it.
void AnswerFinder::probe_call() {
  const Conversation talk = renderer_.tool_exchange();
  if (!after_answer_.empty()) {
    after_call_ = probe_next_opening(talk);
    if (!after_call_.empty()) return;
  }
  const Layout layout(renderer_, first_turns(talk, 2));
  const Placement place = layout.placement_of(1);
  const std::vector<Special> specials = specials_of(layout.text());
  const auto next = specials_in(specials, place.own.end, place.room.end);
  if (next.empty()) after_call_ = after_answer_;
  if (!next.empty() &&
      std::ranges::none_of(next, [&](const Special& one) { return end_ids_.contains(one.id); }))
    end_ids_.insert(next.back().id);
}

// An answer extends through the token that ends it.
size_t AnswerFinder::end_of(const Turn& turn, const Placement& place,
                            const Labelled& labelled) const {
  if (is_plain_) return place.own.end + 1;
  const size_t limit = place.room.end;
  for (const Special& next : specials_in(labelled.specials, place.own.end, limit)) {
    const auto between =
        std::string_view(labelled.text).substr(place.own.end, next.spelling.start - place.own.end);
    if (end_ids_.contains(next.id) || (turn.calls.empty() && trim(between).empty()))
      return next.spelling.end;
  }
  rt::refuse("no special token follows ", turn.calls.empty() ? "an answer" : "a tool call",
             " to end it, so a model could not learn to stop");
}

Labelled AnswerFinder::label(const Conversation& conversation, const Layout& layout,
                             bool is_prompt) const {
  jinja::Text text = layout.text();
  const Turn& last = conversation.turns.back();
  if (!is_prompt && last.role == "assistant")
    text.append(last.calls.empty() ? after_answer_ : after_call_);
  Labelled labelled{text.bytes(), specials_of(text)};
  if (is_prompt) return labelled;

  const std::vector<Range> all_blocks = generation_blocks(conversation, layout);
  std::span<const Range> blocks = all_blocks;
  Openings openings(renderer_, conversation, layout);
  size_t done = 0;
  for (size_t i = 0; i < conversation.turns.size(); ++i) {
    const Turn& turn = conversation.turns[i];
    if (turn.role != "assistant") continue;
    Placement place = layout.placement_of(i);
    if (place.room.end == layout.text().size()) place.room.end = text.size();
    if (place.own.start < done) rt::refuse("the chat template changes the order of the answers");
    const size_t end = end_of(turn, place, labelled);
    const std::span<const Range> marked = take_blocks(blocks, place, end);
    if (turn.is_trained && marked.empty()) {
      labelled.trained.push_back({std::max(openings.start_of(i, place), done), end});
    } else if (turn.is_trained) {
      labelled.trained.insert(labelled.trained.end(), marked.begin(), marked.end());
      labelled.trained.back().end = std::max(labelled.trained.back().end, end);
    }
    done = end;
  }
  return labelled;
}

}  // namespace rt::chat
