#include <algorithm>

#include <runtime/kit/chat/turn.hpp>

namespace rt::chat {

Turn Turn::with_text(std::string role, std::string_view text) {
  Turn turn{std::move(role)};
  turn.add_text(text);
  return turn;
}

void Turn::add_with_placeholders(std::string_view text) {
  for (size_t at = 0; (at = text.find(kImagePlaceholder)) != std::string_view::npos;) {
    if (at > 0) add_text(text.substr(0, at));
    text.remove_prefix(at + kImagePlaceholder.size());
    add_image(text.starts_with('\n'));
    if (text.starts_with('\n')) text.remove_prefix(1);
  }
  if (!text.empty()) add_text(text);
}

int64_t Turn::image_count() const {
  return std::ranges::count(parts, true, &Part::is_image);
}

const char* Turn::reasoning_key() const {
  for (const char* key : kReasoningKeys) {
    const auto text = fields.find(key);
    if (role == "assistant" && text != fields.end() && text->is_string() &&
        !text->get<std::string_view>().empty())
      return key;
  }
  return nullptr;
}

}  // namespace rt::chat
