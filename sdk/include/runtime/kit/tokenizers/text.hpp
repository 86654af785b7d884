// Unicode and JSON helpers for tokenizers. A `text` must be valid UTF-8, and `bytes` need not be.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json.hpp>

#include <runtime/kit/files.hpp>

namespace rt::tokenizers {

using Json = nlohmann::json;
using Ids = std::vector<int64_t>;

bool is_utf8(std::string_view bytes);
// Strips a byte-order mark, and refuses bytes that are not UTF-8, with `name` in the message.
std::string checked_text(std::string_view bytes, const std::string& name);
std::string utf8_of(int32_t code_point);
inline bool starts_character(char byte) {
  return (byte & 0xC0) != 0x80;
}
// These return an empty view for an empty text.
std::string_view first_character(std::string_view text);
std::string_view last_character(std::string_view text);
std::vector<std::string> characters(std::string_view text);
// Returns the extended grapheme clusters, such as a letter with its accents.
std::vector<std::string_view> graphemes(std::string_view text);
// An invalid byte, or the bytes of an unfinished character, become one U+FFFD.
std::string to_valid_utf8(std::string_view bytes);
std::string nfc(std::string_view text);
std::string nfkc(std::string_view text);
std::string nfd(std::string_view text);
std::string nfkd(std::string_view text);
// These remove Unicode white space.
std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);
inline std::string_view trim(std::string_view text) {
  return trim_start(trim_end(text));
}
std::string replace_all(std::string_view text, std::string_view old, std::string_view by);
std::string lower_case(std::string_view text);

class Regex {
 public:
  // The pattern has PCRE2's syntax.
  explicit Regex(const std::string& pattern);

  // Returns the matches from left to right. An empty one does not count right after another match.
  std::vector<std::string_view> matches(std::string_view text) const;

 private:
  std::shared_ptr<void> code_;
};

// Refuses a value that is not a valid token id.
int64_t id_of(const Json& value);

using Names = std::initializer_list<std::string_view>;
bool is_among(std::string_view name, Names names);
// Refuses an object that has a value under an unknown key. The message calls the object `what`.
void check_keys(const Json& object, const std::string& what, Names known);

// Runs `work`, and adds the file's path to any error that it throws.
void with_file_context(const files::Path& path, const std::function<void()>& work);
// Parses the file and passes it to `use`, with the same error handling.
void with_json(const files::Path& path, const std::function<void(const Json&)>& use);

}  // namespace rt::tokenizers
