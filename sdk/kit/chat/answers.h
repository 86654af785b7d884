// Finds the bytes of a rendered conversation that the model would have to generate.
#pragma once

#include <runtime/kit/tokenizers.hpp>

#include "layout.h"

namespace rt::chat {

// A special token that the template wrote.
struct Special {
  Range spelling;
  Range piece;  // with the white space that the token absorbs
  int64_t id;
};

struct Labelled {
  std::string text;
  std::vector<Special> specials;
  std::vector<Range> trained{};  // in order
};

class AnswerFinder {
 public:
  // This renders short exchanges to find the tokens that end an answer. With `is_plain`, that is a
  // line break and not a special token.
  AnswerFinder(const Renderer& renderer, const tokenizers::Tokenizer& tokenizer,
               std::set<int64_t> media_ids, std::optional<int64_t> eos_id, bool is_plain);

  // A prompt has nothing to train on.
  Labelled label(const Conversation& conversation, const Layout& layout, bool is_prompt) const;
  const std::set<int64_t>& end_ids() const { return end_ids_; }

 private:
  class Openings;

  std::vector<Special> specials_of(const jinja::Text& text) const;
  std::span<const Special> specials_in(const std::vector<Special>& specials, size_t start,
                                       size_t end) const;
  size_t end_of(const Turn& turn, const Placement& place, const Labelled& labelled) const;
  std::string probe_next_opening(const Conversation& talk);
  void probe_answer();
  void probe_call();

  const Renderer& renderer_;
  const tokenizers::Tokenizer& tokenizer_;
  std::set<int64_t> media_ids_, end_ids_;
  bool is_plain_;
  // GLM's answers end with the token that opens the next turn, so a last answer has this appended.
  std::string after_answer_, after_call_;
};

}  // namespace rt::chat
