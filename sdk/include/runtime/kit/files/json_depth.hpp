// Limits the nesting of JSON before it is parsed. Each level takes one byte of input but far more
// memory, and copying or printing a value recurses.
#pragma once

#include <runtime/host.hpp>

#include <string_view>

namespace rt::files {

class JsonDepth {
 public:
  static constexpr int64_t kMaxDepth = 64;

  // Consumes the next byte, and returns whether the text is still within the limit.
  bool accepts(char byte) {
    if (std::exchange(after_backslash_, false)) return true;
    if (byte == '"') in_string_ = !in_string_;
    if (in_string_) {
      after_backslash_ = byte == '\\';
    } else {
      depth_ += byte == '[' || byte == '{' ? 1 : byte == ']' || byte == '}' ? -1 : 0;
    }
    return depth_ <= kMaxDepth;
  }

  [[noreturn]] static void refuse(const std::string& name) {
    rt::refuse(name, " is nested over ", kMaxDepth, " deep");
  }

 private:
  int64_t depth_ = 0;
  bool in_string_ = false, after_backslash_ = false;
};

// Returns the JSON text unchanged, or refuses it with `name` in the message.
inline std::string check_json_depth(std::string json, const std::string& name) {
  JsonDepth nesting;
  for (const char byte : json) {
    if (!nesting.accepts(byte)) JsonDepth::refuse(name);
  }
  return json;
}

}  // namespace rt::files
