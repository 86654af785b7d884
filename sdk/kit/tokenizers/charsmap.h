// SentencePiece's precompiled character map, which tokenizer.json calls Precompiled.
#pragma once

#include <optional>

#include <runtime/kit/tokenizers/text.hpp>

namespace rt::tokenizers {

class Charsmap {
 public:
  // `stored` is base64 text, or the bytes as a binary value. An empty map changes nothing.
  explicit Charsmap(const Json& stored);

  std::string normalize(std::string_view text) const;

 private:
  size_t children_of(size_t node) const;
  std::string_view replacement_at(size_t node) const;
  // Returns the replacement for the shortest key that `text` starts with.
  std::optional<std::string_view> find(std::string_view text) const;

  std::vector<uint32_t> units_;  // a double-array trie, in the layout of Darts-clone
  std::string replacements_;     // each ends with a NUL
};

}  // namespace rt::tokenizers
