#include <runtime/kit/tokenizers/added_tokens.hpp>

namespace rt::tokenizers {

AddedTokens::AddedTokens(const Json& listed, Normalizer normalize,
                         const std::set<int64_t>& also_special)
    : normalize_(std::move(normalize)) {
  for (const Json& token : listed) {
    check_keys(token, "an added token",
               {"id", "content", "single_word", "lstrip", "rstrip", "normalized", "special"});
    const int64_t id = id_of(token.at("id"));
    const std::string& spelling = spellings_[id] = token.at("content");
    const Added added{id, token.value("lstrip", false), token.value("rstrip", false)};
    const bool is_normalized = token.value("normalized", !token.value("special", false));
    const bool is_word = token.value("single_word", false);
    if (token.value("special", false) || also_special.contains(id)) {
      special_ids_.insert(id);
      special_or_verbatim_.add(spelling, added);
      if (is_word) unsupported_flags_[id] = "single_word";
      if (is_normalized && normalize_(spelling).size() != spelling.size())
        unsupported_flags_[id] = "normalized";
    } else if (is_word) {
      rt::refuse("its token ", token.at("content"), " is single_word, which is not supported");
    } else if (is_normalized) {
      normalized_.add(normalize_(spelling), added);
    } else {
      verbatim_.add(spelling, added);
      special_or_verbatim_.add(spelling, added);
    }
  }
}

void AddedTokens::Finder::add(const std::string& text, Added token) {
  if (text.empty()) return;
  by_text[text] = token;
  lengths.insert(text.size());
  first_bytes.set(static_cast<unsigned char>(text[0]));
}

// Matches the leftmost token, and the longest if several start there.
std::vector<Piece> AddedTokens::Finder::split(std::string_view text) const {
  std::vector<Piece> pieces;
  for (size_t at = 0; at < text.size();) {
    auto found = by_text.end();
    if (first_bytes.test(static_cast<unsigned char>(text[at]))) {
      for (auto length = lengths.begin(); length != lengths.end() && found == by_text.end();
           ++length)
        found = by_text.find(text.substr(at, *length));
    }
    if (found == by_text.end()) {
      ++at;
      continue;
    }
    const auto& [spelling, token] = *found;
    const size_t start = token.takes_space_before ? trim_end(text.substr(0, at)).size() : at;
    const std::string_view after = text.substr(at + spelling.size());
    const size_t end = text.size() - (token.takes_space_after ? trim_start(after) : after).size();
    if (start > 0) pieces.push_back({text.substr(0, start)});
    pieces.push_back({text.substr(start, end - start), token.id});
    text.remove_prefix(end);
    at = 0;
  }
  if (!text.empty()) pieces.push_back({text});
  return pieces;
}

// A special token that is part of a longer ordinary one does not count.
std::vector<Piece> AddedTokens::split_at_special(std::string_view text) const {
  std::vector<Piece> pieces;
  for (const Piece& piece : special_or_verbatim_.split(text)) {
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
  for (const Piece& outer : verbatim_.split(text)) {
    const std::string normal = outer.id ? "" : normalize_(std::string(outer.text));
    for (const Piece& piece : outer.id ? std::vector{outer} : normalized_.split(normal)) {
      piece.id ? ids.push_back(*piece.id) : encode_rest(piece.text, is_first, ids);
      is_first = false;
    }
  }
  return ids;
}

std::optional<int64_t> AddedTokens::find_special(const std::string& spelling) const {
  const auto found = special_or_verbatim_.by_text.find(spelling);
  if (found == special_or_verbatim_.by_text.end() || !is_special(found->second.id))
    return std::nullopt;
  return found->second.id;
}

}  // namespace rt::tokenizers
