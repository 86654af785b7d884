#pragma once

#include <runtime/kit/compression.hpp>

#include "documents.h"

namespace text {

// Replaces CRLF and CR by LF, in place.
void unify_line_endings(std::string& text);

// Gives a window on a text file, which only moves forward.
class TextInput {
 public:
  TextInput(const Reading& reading, const char* expected);

  // The result is shorter only at the file's end, and is valid until the next call.
  std::string_view window(int64_t offset, int64_t count);
  double fraction_read() const { return input_.fraction_read(); }

 private:
  bool read_more();

  rt::files::Path path_;
  rt::compression::Input input_;
  bool is_seekable_, is_at_start_ = true, follows_return_ = false;
  int64_t first_ = 0;  // the offset of the buffer
  std::string buffer_;
};

}  // namespace text
