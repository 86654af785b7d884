// Applies a model's chat template to the turns of a conversation, and tokenizes the result.
#pragma once

#include <map>
#include <optional>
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

class Formatter {
 public:
  Formatter(const Settings& settings, const tokenizers::Tokenizer& tokenizer);

  // With `add_generation_prompt`, the result ends where the next answer would begin.
  Encoded encode(Conversation conversation, bool add_generation_prompt = false) const;
  const std::set<int64_t>& end_ids() const { return end_ids_; }
  bool takes_parts() const { return roles_with_parts_.contains("user"); }

 private:
  struct Rendered;

  const std::string& token_of(Part::Kind kind) const {
    return kind == Part::kImage ? image_token_ : video_token_;
  }
  std::string guarded(std::string_view text) const;
  tokenizers::Json guarded_values(tokenizers::Json value) const;
  tokenizers::Json content_of(const Turn& turn) const;
  tokenizers::Json message_of(const Turn& turn) const;
  std::string render(const std::vector<Turn>& turns, bool add_generation_prompt) const;
  void check_shown(const std::vector<Turn>& turns, std::string_view marked) const;
  Rendered find_answers(const std::vector<Turn>& turns, bool add_generation_prompt) const;
  Encoded tokenize(const Rendered& rendered) const;
  std::string named(const char* key) const;
  // The "plain" format drops the question, and ends an answer with a line break.
  bool is_plain() const { return settings_.chat_template == built_in_templates().at("plain"); }
  bool shows(const std::vector<Turn>& turns, bool add_generation_prompt = false) const;
  void probe_forms(const std::vector<Turn>& turns);
  void probe();

  const Settings& settings_;
  const tokenizers::Tokenizer& tokenizer_;
  std::optional<jinja::Template> template_;
  std::string image_token_, video_token_;
  bool is_built_in_;
  std::set<std::string> roles_with_parts_;  // their content is a list, as in a processor
  std::set<std::string> roles_with_both_;   // their content may be a list or a string
  std::set<int64_t> end_ids_;
};

}  // namespace rt::chat
