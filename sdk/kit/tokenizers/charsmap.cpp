#include "charsmap.h"

#include <cstring>

#include "pipeline.h"

namespace rt::tokenizers {
namespace {

// A unit has its byte in bits 0 to 7, and from bit 10 on the offset of its children, which bit 9
// scales. Bit 8 says that a key ends here. The child for NUL then holds the value, below bit 31.
constexpr uint32_t kEndsKey = 1U << 8, kIsScaled = 1U << 9, kIsValue = 1U << 31;

[[noreturn]] void refuse_charsmap() {
  rt::refuse("the tokenizer's precompiled_charsmap is damaged; download the tokenizer again");
}

std::string from_base64(std::string_view text) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  uint32_t bits = 0, count = 0;
  for (const char digit : text.substr(0, text.find_last_not_of('=') + 1)) {
    const size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) refuse_charsmap();
    bits = bits << 6 | value;
    count += 6;
    if (count >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
  return bytes;
}

}  // namespace

// The bytes are the trie's size, the trie, and the replacements.
Charsmap::Charsmap(const Json& stored) {
  if (stored.is_null()) return;
  const std::string bytes =
      stored.is_binary() ? std::string(stored.get_binary().begin(), stored.get_binary().end())
                         : from_base64(stored.get_ref<const std::string&>());
  if (bytes.empty()) return;
  uint32_t size = 0;
  if (bytes.size() < sizeof(size)) refuse_charsmap();
  std::memcpy(&size, bytes.data(), sizeof(size));
  if (size == 0 || size % 4 != 0 || size > bytes.size() - sizeof(size)) refuse_charsmap();
  units_.resize(size / 4);
  std::memcpy(units_.data(), bytes.data() + sizeof(size), size);
  replacements_ = bytes.substr(sizeof(size) + size);
  if (!is_utf8(replacements_)) refuse_charsmap();
  // A damaged map is refused now, and not by the first text that reaches the damage.
  for (size_t node = 0; node < units_.size(); ++node) {
    if ((units_[node] & (kIsValue | kEndsKey)) == kEndsKey) replacement_at(node);
  }
}

size_t Charsmap::children_of(size_t node) const {
  return node ^ (units_[node] >> 10 << ((units_[node] & kIsScaled) != 0 ? 8 : 0));
}

std::string_view Charsmap::replacement_at(size_t node) const {
  if (children_of(node) >= units_.size()) refuse_charsmap();
  const size_t start = units_[children_of(node)] & ~kIsValue;
  if (start >= replacements_.size() || !starts_character(replacements_[start])) refuse_charsmap();
  const std::string_view replacement = replacements_.c_str() + start;
  if (replacement.size() > kMaxInsertedBytes) refuse_charsmap();
  return replacement;
}

std::optional<std::string_view> Charsmap::find(std::string_view text) const {
  size_t node = 0;
  for (const uint8_t byte : text) {
    node = children_of(node) ^ byte;
    if (byte == 0 || node >= units_.size() || (units_[node] & (kIsValue | 0xFF)) != byte) break;
    if ((units_[node] & kEndsKey) != 0) return replacement_at(node);
  }
  return std::nullopt;
}

// SentencePiece replaces the longest key. This follows the tokenizers library, which replaces a
// short grapheme as a whole, and any other one character by character.
std::string Charsmap::normalize(std::string_view text) const {
  constexpr size_t kMaxShortBytes = 5;
  if (units_.empty()) return std::string(text);
  std::string normal;
  for (const std::string_view grapheme : graphemes(text)) {
    if (const auto whole = grapheme.size() <= kMaxShortBytes ? find(grapheme) : std::nullopt) {
      normal += *whole;
      continue;
    }
    for (const std::string& character : characters(grapheme))
      normal += find(character).value_or(character);
  }
  return normal;
}

}  // namespace rt::tokenizers
