#include <algorithm>

#include <runtime/kit/chat/turn.hpp>

namespace rt::chat {

Turn Turn::with_text(std::string role, std::string_view text) {
  Turn turn{std::move(role)};
  turn.add_text(text);
  return turn;
}

void Turn::add_with_placeholders(std::string_view text, bool takes_images, bool takes_videos) {
  for (size_t at = 0; (at = text.find('<', at)) != std::string_view::npos;) {
    const bool is_image = takes_images && text.substr(at).starts_with(kImagePlaceholder);
    if (!is_image && !(takes_videos && text.substr(at).starts_with(kVideoPlaceholder))) {
      ++at;
      continue;
    }
    if (at > 0) add_text(text.substr(0, at));
    text.remove_prefix(at + (is_image ? kImagePlaceholder : kVideoPlaceholder).size());
    parts.push_back({"", is_image ? Part::kImage : Part::kVideo, text.starts_with('\n')});
    if (text.starts_with('\n')) text.remove_prefix(1);
    at = 0;
  }
  if (!text.empty()) add_text(text);
}

int64_t Turn::image_count() const {
  return std::ranges::count(parts, Part::kImage, &Part::kind);
}

int64_t Turn::video_count() const {
  return std::ranges::count(parts, Part::kVideo, &Part::kind);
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
