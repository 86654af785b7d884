// Applies a model's chat template to the turns of a conversation, and tokenizes the result.
#pragma once

#include <map>
#include <memory>
#include <set>

#include <runtime/kit/chat/jinja.hpp>
#include <runtime/kit/chat/settings.hpp>
#include <runtime/kit/chat/turn.hpp>
#include <runtime/kit/tokenizers.hpp>

namespace rt::chat {

using tokenizers::Ids;

// Each image or video is still a single token here.
struct Encoded {
  Ids ids;
  std::vector<bool> is_answer;
};

// Returns the Jinja source of each built-in chat format, by name.
const std::map<std::string, std::string>& built_in_templates();

class AnswerFinder;
class Renderer;

class Formatter {
 public:
  Formatter(const Settings& settings, const tokenizers::Tokenizer& tokenizer);

  // With `add_generation_prompt`, the result ends where the next answer would begin, and no token
  // is marked as an answer.
  Encoded encode(Conversation conversation, bool add_generation_prompt = false) const;
  // Returns the tokens that end an answer or a tool call.
  const std::set<int64_t>& end_ids() const;
  bool takes_parts() const;

 private:
  Encoded encode(Conversation conversation, bool add_generation_prompt,
                 const std::string& system_prompt) const;

  const Settings& settings_;
  const tokenizers::Tokenizer& tokenizer_;
  bool is_built_in_;
  bool is_plain_;  // the "plain" format drops the question, and ends an answer with a line break
  std::shared_ptr<const Renderer> renderer_;
  std::shared_ptr<const AnswerFinder> answers_;
};

}  // namespace rt::chat
