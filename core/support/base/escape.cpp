#include "base/escape.h"

#include <fmt/format.h>

#include <boost/locale/utf.hpp>
#include <iterator>

namespace runtime {
namespace {

namespace utf = boost::locale::utf;
using Utf8 = utf::utf_traits<char>;

constexpr utf::code_point kStrayBytes = 0x10FF00, kFirstStrayByte = kStrayBytes + 0x80;

struct Character {
  std::string_view bytes;
  utf::code_point code;  // utf::illegal for a byte that starts no character
};

Character take_character(std::string_view& text) {
  const char* end = text.data();
  const utf::code_point code = Utf8::decode(end, text.data() + text.size());
  const bool is_valid = code != utf::illegal && code != utf::incomplete;
  const std::string_view bytes = text.substr(0, is_valid ? end - text.data() : 1);
  text.remove_prefix(bytes.size());
  return {bytes, is_valid ? code : utf::illegal};
}

// Matches the characters that move the cursor, end a line or change the text's direction.
bool is_control(utf::code_point code) {
  return code < 0x20 || (code >= 0x7F && code < 0xA0) || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
}

}  // namespace

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto [bytes, code] = take_character(text);
    if (code == '\n') {
      shown += text.starts_with("  ") ? "\n" : "\n  ";
    } else if (code == utf::illegal) {
      shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(bytes.front()));
    } else if (is_control(code) && code != '\t') {
      shown += fmt::format("\\u{:04x}", code);
    } else {
      shown += bytes;
    }
  }
  return shown;
}

std::string to_utf8(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const Character next = take_character(bytes);
    // The private code points themselves are escaped too, so that nothing is ambiguous.
    if (next.code < kFirstStrayByte) {
      text += next.bytes;
      continue;
    }
    for (const unsigned char byte : next.bytes)
      Utf8::encode(kStrayBytes + byte, std::back_inserter(text));
  }
  return text;
}

std::string from_utf8(std::string_view text) {
  std::string bytes;
  while (!text.empty()) {
    const Character next = take_character(text);
    if (next.code >= kFirstStrayByte && next.code != utf::illegal) {
      bytes += static_cast<char>(next.code - kStrayBytes);
    } else {
      bytes += next.bytes;
    }
  }
  return bytes;
}

}  // namespace runtime
