// From the turns of a conversation to token ids, through the model's chat template.
#pragma once

#include <mutex>

#include "tokenizers/jinja/template.h"
#include "tokenizers/tokenizer.h"
#include "vlm_inputs/settings.h"

namespace vlm_inputs {

using tokenizers::Ids;

constexpr std::string_view kImageMark = "<image>";

struct Turn {
  // Text is added to the last part, and a picture begins the next.
  void add_text(std::string_view text) { texts.back() += text; }
  // With `has_own_line`, a format that does not place pictures itself puts a line break after it.
  void add_picture(bool has_own_line);
  // Text in which kImageMark stands for a picture.
  void add_marked(std::string_view text);
  int64_t picture_count() const { return std::ssize(own_lines); }

  std::string role;                    // system, user or assistant
  std::vector<std::string> texts{""};  // before, between and after the pictures
  std::vector<bool> own_lines{};
};

// A picture is one image token here.
struct Encoded {
  Ids ids;
  std::vector<bool> is_answer;
};

// Jinja texts, by the name of their format.
const std::map<std::string, std::string>& built_in_templates();

class Chat {
 public:
  Chat(const Settings& settings, const tokenizers::Tokenizer& tokenizer);

  // With `asks`, it ends where the next answer would begin.
  Encoded encode(std::vector<Turn> turns, bool asks = false) const;
  const std::set<int64_t>& end_ids() const { return end_ids_; }
  bool takes_parts() const { return roles_with_parts_.contains("user"); }

 private:
  std::string guarded(std::string_view text) const;
  tokenizers::Json content_of(Turn turn) const;
  std::string render(const std::vector<Turn>& turns, bool asks) const;
  void encode_text(std::string_view text, bool is_first, bool& in_answer, Encoded& encoded) const;
  // That format drops the question, and ends an answer with a line break.
  bool is_plain() const { return settings_.chat_template == built_in_templates().at("plain"); }
  bool shows(const std::vector<Turn>& turns) const;
  void probe();

  const Settings& settings_;
  const tokenizers::Tokenizer& tokenizer_;
  std::optional<jinja::Template> template_;
  std::string image_token_;
  std::set<std::string> roles_with_parts_;  // their contents are lists, as for a processor
  bool drops_system_ = false;
  mutable std::once_flag warned_;
  std::set<int64_t> end_ids_;
};

}  // namespace vlm_inputs
