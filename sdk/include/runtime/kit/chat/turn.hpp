// One turn of a conversation, before the chat template is applied.
#pragma once

#include <array>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rt::chat {

constexpr std::string_view kImagePlaceholder = "<image>";
// Chat templates look for an answer's reasoning under these keys.
constexpr std::array kReasoningKeys{"reasoning_content", "reasoning", "thinking", "thought"};

struct Part {
  bool operator==(const Part&) const = default;

  std::string text{};
  bool is_image = false;
  // True if a line break follows the image when the parts are joined into a string.
  bool has_own_line = false;
};

struct Turn {
  static Turn with_text(std::string role, std::string_view text);

  void add_text(std::string_view text) { parts.push_back({std::string(text)}); }
  void add_image(bool has_own_line) { parts.push_back({"", true, has_own_line}); }
  // Adds text in which each kImagePlaceholder marks an image.
  void add_with_placeholders(std::string_view text);
  int64_t image_count() const;
  // Returns the key of `fields` that holds an answer's reasoning, or null.
  const char* reasoning_key() const;

  std::string role;  // system, user or assistant
  std::vector<Part> parts{};
  bool is_list = false;                              // its content came as a list of parts
  bool is_trained = true;                            // applies only to answers
  nlohmann::json fields = nlohmann::json::object();  // its other keys, which the template gets
};

}  // namespace rt::chat
