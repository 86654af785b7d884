// Users' text may hold any bytes. These functions make it safe for a log, or for a format that must
// be UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace runtime {

// Shows control characters and bytes that are not UTF-8 as escapes. Lines after the first are
// indented, so that none can be mistaken for a separate message.
std::string printable(std::string_view text);

// A byte that is not UTF-8 becomes the private code point U+10FF00 plus its value.
std::string to_utf8(std::string_view bytes);
// Reverses to_utf8.
std::string from_utf8(std::string_view text);

}  // namespace runtime
