// A string that remembers where its bytes came from. A template cannot see this, so a caller can
// find its own text in the result however the template cuts, joins or escapes it.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace rt::jinja {

// A caller numbers its sources from 0. These two are the edges of a {% generation %} block.
constexpr int kGenerationStart = -1, kGenerationEnd = -2;

struct Span {
  size_t start, end;
  int source;
};

class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes) { append(bytes); }
  Text(std::string_view bytes, int source) : bytes_(bytes), spans_{{0, bytes.size(), source}} {}

  const std::string& bytes() const { return bytes_; }
  // Spans are in order and do not overlap. That of an empty string marks a position.
  const std::vector<Span>& spans() const { return spans_; }
  size_t size() const { return bytes_.size(); }
  size_t memory() const { return bytes_.size() + spans_.size() * sizeof(Span); }

  Text& append(std::string_view bytes);
  Text& append(const Text& other);
  // Returns npos if `part` does not occur.
  size_t find(std::string_view part, size_t from = 0) const;
  Text slice(size_t from, size_t to) const;
  // Like `slice`, but spans that are cut off stay as positions at the edges.
  Text narrowed(size_t from, size_t to) const;
  // Passes each span, and each stretch between spans, through `change`.
  Text mapped(const std::function<std::string(std::string_view)>& change) const;

 private:
  std::string bytes_;
  std::vector<Span> spans_;
};

// Returns the number of bytes of the UTF-8 character that starts at `at`.
size_t character_size(std::string_view text, size_t at);

}  // namespace rt::jinja
