// One turn of a conversation, before the chat template gives it a format.
#pragma once

#include <array>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rt::chat {

constexpr std::string_view kImagePlaceholder = "<image>";
// What chat templates call an answer's reasoning.
constexpr std::array kReasoningKeys{"reasoning_content", "reasoning", "thinking", "thought"};

struct Part {
  bool operator==(const Part&) const = default;

  std::string text{};
  bool is_image = false;
  bool has_own_line = false;  // a format that does not place images puts a line break after it
};

struct Turn {
  static Turn with_text(std::string role, std::string_view text);

  void add_text(std::string_view text) { parts.push_back({std::string(text)}); }
  void add_image(bool has_own_line) { parts.push_back({"", true, has_own_line}); }
  // Text in which kImageMark stands for an image.
  void add_with_placeholders(std::string_view text);
  int64_t image_count() const;
  // The key of `fields` that has an answer's reasoning, or null.
  const char* reasoning_key() const;

  std::string role;  // system, user or assistant
  std::vector<Part> parts{};
  bool is_list = false;                              // its content came as a list of parts
  bool is_trained = true;                            // for an answer
  nlohmann::json fields = nlohmann::json::object();  // its other keys, which the template gets
};

}  // namespace rt::chat
