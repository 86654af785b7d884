// Limits the nesting of JSON before it is parsed. Each level takes one byte of input but far more
// memory, and copying or printing a value recurses.
#pragma once

#include <runtime/host.hpp>

#include <array>
#include <string_view>

namespace rt::files {

// An object that keeps the order of its keys searches them one by one, so their number needs a
// limit.
constexpr int64_t kMaxOrderedKeys = 4096;

class JsonDepth {
 public:
  static constexpr int64_t kMaxDepth = 64;

  explicit JsonDepth(int64_t max_keys = INT64_MAX) : max_keys_(max_keys) {}

  // Consumes the next byte, and returns whether the text is still within the limits.
  bool accepts(char byte) {
    if (std::exchange(after_backslash_, false)) return true;
    if (byte == '"') in_string_ = !in_string_;
    after_backslash_ = in_string_ && byte == '\\';
    if (in_string_) return true;
    if (byte == '[' || byte == '{') {
      if (depth_ == kMaxDepth) return false;
      keys_[++depth_] = 0;
    }
    if ((byte == ']' || byte == '}') && depth_ > 0) --depth_;
    return byte != ':' || ++keys_[depth_] <= max_keys_;
  }

  // Call this once `accepts` has returned false.
  [[noreturn]] void refuse(const std::string& name) const {
    if (keys_[depth_] > max_keys_)
      rt::refuse(name, " has an object with over ", max_keys_, " keys");
    rt::refuse(name, " is nested over ", kMaxDepth, " deep");
  }

 private:
  int64_t max_keys_, depth_ = 0;
  std::array<int64_t, kMaxDepth + 1> keys_{};  // of the open object at each depth
  bool in_string_ = false, after_backslash_ = false;
};

// Returns the JSON text unchanged, or refuses it with `name` in the message.
inline std::string check_json_depth(std::string json, const std::string& name,
                                    int64_t max_keys = INT64_MAX) {
  JsonDepth nesting(max_keys);
  for (const char byte : json) {
    if (!nesting.accepts(byte)) nesting.refuse(name);
  }
  return json;
}

}  // namespace rt::files
