// WordPiece, which takes the longest token again and again. A word that it cannot finish is
// unknown as a whole.
#include <algorithm>
#include <utility>

#include "models.h"
#include "pipeline.h"

namespace rt::tokenizers {

WordEncoder word_piece_of(const Json& model, const TokenIds& tokens, const Fallback& fallback) {
  check_keys(
      model, "its model",
      {"type", "vocab", "unk_token", "continuing_subword_prefix", "max_input_chars_per_word"});
  const std::string prefix = model.at("continuing_subword_prefix");
  const size_t max_characters = count_setting(model, "max_input_chars_per_word");
  TokenIds continuations;
  for (const auto& [token, id] : tokens) {
    if (token.starts_with(prefix)) continuations.emplace(token.substr(prefix.size()), id);
  }
  return [first = Trie(tokens), later = Trie(continuations), fallback, max_characters](
             std::string_view word, Ids& ids) {
    const size_t before = ids.size();
    std::string_view rest = word;
    const bool fits =
        std::cmp_less_equal(std::ranges::count_if(word, starts_character), max_characters);
    while (fits && !rest.empty()) {
      const Trie::Match token = (ids.size() == before ? first : later).longest_prefix(rest);
      if (token.size == 0) break;
      ids.push_back(token.id);
      rest.remove_prefix(token.size);
    }
    if (rest.empty()) return;
    ids.resize(before);
    ids.push_back(fallback.unknown_id(word));
  };
}

}  // namespace rt::tokenizers
