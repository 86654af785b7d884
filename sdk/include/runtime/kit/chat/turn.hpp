// A conversation and its turns, before the chat template is applied.
#pragma once

#include <array>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rt::chat {

// Templates print tools as JSON, so the order of keys decides the tokens.
using Data = nlohmann::ordered_json;

constexpr std::string_view kImagePlaceholder = "<image>", kVideoPlaceholder = "<video>";
// Chat templates look for an answer's reasoning under these keys.
constexpr std::array kReasoningKeys{"reasoning_content", "reasoning", "thinking", "thought"};

struct Part {
  enum Kind : uint8_t { kText, kImage, kVideo };

  bool operator==(const Part&) const = default;

  std::string text{};
  Kind kind = kText;
  // True if a line break follows the image or video when the parts are joined into a string.
  bool has_own_line = false;
};

struct Turn {
  static Turn with_text(std::string role, std::string_view text);

  void add_text(std::string_view text) { parts.push_back({std::string(text)}); }
  void add_image(bool has_own_line) { parts.push_back({"", Part::kImage, has_own_line}); }
  void add_video(bool has_own_line) { parts.push_back({"", Part::kVideo, has_own_line}); }
  // Adds text in which placeholders mark images and videos. That of a kind which the model does not
  // take is plain text.
  void add_with_placeholders(std::string_view text, bool takes_images, bool takes_videos);
  int64_t image_count() const;
  int64_t video_count() const;
  // Returns the key of `fields` that holds an answer's reasoning, or null.
  const char* reasoning_key() const;

  std::string role;  // system, user, assistant or tool
  std::vector<Part> parts{};
  bool is_list = false;          // its content came as a list of parts
  bool is_trained = true;        // applies only to answers
  Data fields = Data::object();  // its other keys, which the template gets
  // An answer's tool calls. Each has a "function" with a "name" and "arguments", which are an
  // object or its JSON text.
  std::vector<Data> calls{};
  Data result{};  // replaces the parts if a tool returned JSON data and not text
};

struct Conversation {
  std::vector<Turn> turns;
  Data tools{};                     // a list of definitions, or null
  Data variables = Data::object();  // for the template, such as enable_thinking
  bool may_drop_reasoning = false;  // if false, a template that loses reasoning is refused
};

}  // namespace rt::chat
