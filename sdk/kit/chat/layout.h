// Says where the turns of a conversation are in its rendered text, and refuses a text that lacks
// one.
#pragma once

#include "renderer.h"

namespace rt::chat {

struct Range {
  size_t start = 0, end = 0;
};

// An answer's own bytes, from the first to the last, and the template's text around them.
struct Placement {
  Range own;
  Range room;  // from the previous piece of the conversation to the next
  int previous_source = -1;
};

class Layout {
 public:
  Layout(const Renderer& renderer, const Conversation& conversation,
         bool add_generation_prompt = false);

  const jinja::Text& text() const { return rendered_.text; }
  std::string_view bytes(size_t start, size_t end) const {
    return std::string_view(text().bytes()).substr(start, end - start);
  }
  // Returns the spans that tell where a turn or a tool is.
  const std::vector<jinja::Span>& anchors() const { return anchors_; }
  const Source& source_of(const jinja::Span& span) const { return rendered_.sources[span.source]; }

  // Refuses an answer that is missing, or that has another turn inside it.
  Placement placement_of(size_t turn) const;
  // `system_prompt` is the model's, which the advice may have to mention.
  void check_complete(const Conversation& conversation, bool may_drop_questions,
                      const std::string& system_prompt) const;
  bool shows_reasoning(size_t turn) const;

 private:
  void check_reasoning(const Conversation& conversation, const Source& source) const;
  bool is_call_shown(size_t source) const;

  const Dialect& dialect_;
  Rendered rendered_;
  std::vector<size_t> bytes_shown_;  // for each source
  std::vector<jinja::Span> anchors_;
  std::vector<Range> anchors_of_turn_;  // indices into anchors_
};

}  // namespace rt::chat
