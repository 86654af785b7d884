#include <runtime/kit/tokenizers/added_tokens.hpp>

#include "oniguruma.h"

namespace rt::tokenizers {
namespace {

bool is_word_character(std::string_view character) {
  static const Regex word(rt::text("[", kWordCharacters, kJoiners, "]"));
  return !word.matches(character).empty();
}

// A chat template's text is normalized apart from its special tokens, which must give the same.
bool normalizes_alone(const std::function<std::string(std::string)>& normal,
                      const std::string& spelling) {
  return normal(spelling).size() == spelling.size() &&
         normal("a " + spelling + " a") == normal("a ") + normal(spelling) + normal(" a");
}

}  // namespace

AddedTokens::AddedTokens(const Json& listed, Normalizer normalize,
                         const std::set<int64_t>& also_special)
    : normalize_(std::move(normalize)) {
  const auto normal = [&](std::string text) {
    bool is_first = false;
    return normalize_(std::move(text), is_first);
  };
  TokenIds special, verbatim, normalized;
  for (const Json& token : listed) {
    check_keys(token, "an added token",
               {"id", "content", "single_word", "lstrip", "rstrip", "normalized", "special"});
    const int64_t id = id_of(token.at("id"));
    const std::string& spelling = spellings_[id] = token.at("content");
    Flags& flags = flags_[id] = {token.value("lstrip", false), token.value("rstrip", false),
                                 token.value("single_word", false)};
    const bool is_normalized = token.value("normalized", !token.value("special", false));
    if (token.value("special", false) || also_special.contains(id)) {
      special_ids_.insert(id);
      special[spelling] = id;
      if (std::exchange(flags.is_single_word, false)) unsupported_flags_[id] = "single_word";
      if (is_normalized && !normalizes_alone(normal, spelling))
        unsupported_flags_[id] = "normalized";
    } else if (is_normalized) {
      normalized.emplace(normal(spelling), id);
    } else {
      verbatim[spelling] = id;
    }
  }
  verbatim_ = Trie(verbatim);
  normalized_ = Trie(normalized);
  special.merge(verbatim);
  special_or_verbatim_ = Trie(special);
}

// Matches the leftmost token, and the longest if several start there.
std::vector<Piece> AddedTokens::split(const Trie& tokens, std::string_view text) const {
  std::vector<Piece> pieces;
  size_t done = 0, space_end = 0;
  for (size_t next = 0; next < text.size();) {
    const size_t at = next;
    const auto [size, id] = tokens.longest_prefix(text.substr(at));
    next += std::max<size_t>(size, 1);
    if (size == 0) continue;
    const Flags& flags = flags_.at(id);
    if (flags.is_single_word && (is_word_character(last_character(text.substr(0, at))) ||
                                 is_word_character(first_character(text.substr(next)))))
      continue;
    if (at < done) {  // a token of white space still counts where the one before it takes space
      pieces.back().text.remove_suffix(done - at);
      done = at;
    }
    std::string_view before = text.substr(done, at - done);
    if (flags.takes_space_before) before = trim_end(before);
    if (!before.empty()) pieces.push_back({before});
    if (flags.takes_space_after && space_end < next)
      space_end = text.size() - trim_start(text.substr(next)).size();
    const size_t start = done + before.size();
    done = flags.takes_space_after ? space_end : next;
    pieces.push_back({text.substr(start, done - start), id});
  }
  if (done < text.size()) pieces.push_back({text.substr(done)});
  return pieces;
}

// A special token that is part of a longer ordinary one does not count.
std::vector<Piece> AddedTokens::split_at_special(std::string_view text) const {
  std::vector<Piece> pieces;
  for (const Piece& piece : split(special_or_verbatim_, text)) {
    if (piece.id && is_special(*piece.id)) {
      pieces.push_back(piece);
    } else if (pieces.empty() || pieces.back().id) {
      pieces.push_back({piece.text});
    } else {
      pieces.back().text = {pieces.back().text.begin(), piece.text.end()};
    }
  }
  return pieces;
}

void AddedTokens::check_found_as_spelled(int64_t id) const {
  if (const auto flag = unsupported_flags_.find(id); flag != unsupported_flags_.end()) {
    rt::refuse("the special token ", spellings_.at(id), " has ", flag->second,
               " = true, so transformers takes it for text after a letter; set that to false in "
               "the tokenizer's files");
  }
}

Ids AddedTokens::encode(std::string_view text, bool is_first, const EncodeRest& encode_rest) const {
  Ids ids;
  for (const Piece& outer : split(verbatim_, text)) {
    const std::string normal = outer.id ? "" : normalize_(std::string(outer.text), is_first);
    for (const Piece& piece : outer.id ? std::vector{outer} : split(normalized_, normal)) {
      piece.id ? ids.push_back(*piece.id) : encode_rest(piece.text, is_first, ids);
      is_first = false;
    }
    is_first = false;
  }
  return ids;
}

std::optional<int64_t> AddedTokens::find_special(const std::string& spelling) const {
  const auto [size, id] = special_or_verbatim_.longest_prefix(spelling);
  return size == spelling.size() && is_special(id) ? std::optional(id) : std::nullopt;
}

}  // namespace rt::tokenizers
