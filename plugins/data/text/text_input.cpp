#include "text_input.h"

#include <algorithm>

namespace text {

void unify_line_endings(std::string& text) {
  size_t kept = text.find('\r');
  if (kept == std::string::npos) return;
  for (size_t at = kept; at < text.size(); ++at) {
    const char byte = text[at];
    if (byte == '\r' && text[at + 1] == '\n') continue;
    text[kept++] = byte == '\r' ? '\n' : byte;
  }
  text.resize(kept);
}

TextInput::TextInput(const Reading& reading, const char* expected)
    : path_(reading.path), input_(reading.path, expected), is_seekable_(reading.is_seekable) {}

bool TextInput::read_more() {
  constexpr size_t kPieceBytes = 1 << 18, kCheckedBytes = 512;
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string piece(kPieceBytes, '\0');
  piece.resize(input_.read(piece));
  if (piece.empty()) return false;
  if (std::exchange(is_at_start_, false)) {
    if (piece.find('\0') < kCheckedBytes) {
      rt::refuse(path_.string(),
                 ": it has NUL bytes, as UTF-16 and archives do; unpack it, and save it as UTF-8");
    }
    if (!is_seekable_ && piece.starts_with(kByteOrderMark)) piece.erase(0, kByteOrderMark.size());
  }
  if (!is_seekable_) {
    if (std::exchange(follows_return_, piece.ends_with('\r')) && piece.starts_with('\n'))
      piece.erase(0, 1);
    unify_line_endings(piece);
  }
  buffer_ += piece;
  return true;
}

std::string_view TextInput::window(int64_t offset, int64_t count) {
  while (first_ + std::ssize(buffer_) < offset + count) {
    const int64_t passed = std::clamp<int64_t>(offset - first_, 0, std::ssize(buffer_));
    buffer_.erase(0, passed);
    first_ += passed;
    if (is_seekable_ && first_ < offset) {
      input_.skip(offset - std::exchange(first_, offset));
      is_at_start_ = false;
    }
    if (!read_more()) break;
  }
  return std::string_view(buffer_).substr(std::min<size_t>(offset - first_, buffer_.size()), count);
}

}  // namespace text
