#include "text.h"

#include <algorithm>
#include <cstring>

#include "budget.h"

namespace rt::jinja {

Text& Text::append(std::string_view bytes) {
  Budget::spend(bytes.size() + 1);
  Budget::check_room(memory() + bytes.size());
  bytes_ += bytes;
  return *this;
}

Text& Text::append(const Text& other) {
  Budget::step(other.spans_.size());
  for (const Span& span : other.spans_)
    spans_.push_back({span.start + size(), span.end + size(), span.source});
  return append(other.bytes_);
}

// Unlike std::string::find, memmem takes linear time on any input.
size_t Text::find(std::string_view part, size_t from) const {
  const void* found = memmem(bytes_.data() + from, size() - from, part.data(), part.size());
  const size_t at = found != nullptr ? static_cast<const char*>(found) - bytes_.data() : size();
  Budget::spend(at - from + part.size());
  return found != nullptr ? at : std::string::npos;
}

Text Text::slice(size_t from, size_t to) const {
  Text part(std::string_view(bytes_).substr(from, to - from));
  for (auto span = std::ranges::lower_bound(spans_, from, {}, &Span::end);
       span != spans_.end() && span->start <= to; ++span) {
    Budget::step();
    const size_t start = std::max(span->start, from), end = std::min(span->end, to);
    if (start < end || span->start == span->end || from == to)
      part.spans_.push_back({start - from, end - from, span->source});
  }
  return part;
}

Text Text::narrowed(size_t from, size_t to) const {
  Text part(std::string_view(bytes_).substr(from, to - from));
  Budget::step(spans_.size());
  for (const auto& [start, end, source] : spans_)
    part.spans_.push_back(
        {std::clamp(start, from, to) - from, std::clamp(end, from, to) - from, source});
  return part;
}

Text Text::mapped(const std::function<std::string(std::string_view)>& change) const {
  const std::string_view whole = bytes_;
  Text result;
  size_t done = 0;
  for (const auto& [start, end, source] : spans_) {
    result.append(change(whole.substr(done, start - done)));
    result.append(Text(change(whole.substr(start, end - start)), source));
    done = end;
  }
  result.append(change(whole.substr(done)));
  return result;
}

size_t character_size(std::string_view text, size_t at) {
  size_t end = at + 1;
  while (end < text.size() && (text[end] & 0xC0) == 0x80) ++end;
  return end - at;
}

}  // namespace rt::jinja
