// Passes a conversation to a chat template in the form that the template expects, and traces where
// each piece of the conversation lands in the result.
#pragma once

#include <set>

#include <runtime/kit/chat/jinja.hpp>
#include <runtime/kit/chat/turn.hpp>

#include "jinja/value.h"

namespace rt::chat {

// A piece of a conversation. The spans of the rendered text refer to these by their index.
struct Source {
  enum Kind : uint8_t { kOther, kTool, kText, kReasoning, kCallName, kCallId, kArguments };
  static constexpr size_t kNoTurn = SIZE_MAX;

  Kind kind;
  size_t turn = kNoTurn;
  size_t item = 0;  // the number of the tool or of the call
  size_t size = 0;  // of a text, in bytes
  bool is_blank = false;
};

struct Rendered {
  jinja::Text text;
  std::vector<Source> sources;
};

// What a template expects, where templates differ.
struct Dialect {
  enum Absence : uint8_t { kEmptyString, kNone, kNoKey };

  std::set<std::string> roles_with_parts;   // their content is a list, as in a processor
  std::set<std::string> roles_with_both;    // their content may be a list or a string
  std::vector<std::string> reasoning_keys;  // those that it shows
  Absence call_content = kEmptyString;      // the content of an answer that only calls tools
  bool takes_object_arguments = true, takes_string_arguments = false;
  bool takes_bare_tools = true;  // without {"type": "function", "function": ...} around them
  bool needs_tools = false;
  bool has_generation_prompt = true;
};

class Renderer {
 public:
  // `variables` are those that do not depend on the conversation. A token is empty if the model
  // does not take that kind of input. This renders short exchanges to find the template's dialect.
  Renderer(const std::string& source, const Data& variables, std::string image_token,
           std::string video_token, bool drops_questions);

  Rendered render(const Conversation& conversation, bool add_generation_prompt = false) const;
  const Dialect& dialect() const { return dialect_; }
  // False if the template loses a question, an answer or an image in every form.
  bool fits() const { return fits_; }

  // These return a question and its answer, and a question, a tool call and its result.
  Conversation exchange() const;
  Conversation tool_exchange() const;

 private:
  class Messages;

  std::optional<Rendered> attempt(const Conversation& conversation,
                                  bool add_generation_prompt = false) const;
  bool shows(const Conversation& conversation, bool add_generation_prompt = false) const;
  bool probe_exchange();
  void probe_roles();
  void probe_calls();
  void probe_reasoning();

  jinja::Template template_;
  jinja::Value variables_;
  std::string image_token_, video_token_;
  bool drops_questions_, fits_ = false;
  Dialect dialect_;
};

}  // namespace rt::chat
