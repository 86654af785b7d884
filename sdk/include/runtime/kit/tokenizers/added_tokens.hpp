// Added tokens are matched in a text before it is split into words.
#pragma once

#include <map>
#include <optional>
#include <set>

#include <runtime/kit/tokenizers/steps.hpp>
#include <runtime/kit/tokenizers/trie.hpp>

namespace rt::tokenizers {

// A piece is either plain text or one added token.
struct Piece {
  std::string_view text;
  std::optional<int64_t> id{};
};

class AddedTokens {
 public:
  // Appends the ids of normalized text that has no added token.
  using EncodeRest = std::function<void(std::string_view text, bool is_first, Ids& ids)>;

  // `listed` is tokenizer.json's added_tokens. `also_special` are ids that count as special.
  AddedTokens(const Json& listed, Normalizer normalize, const std::set<int64_t>& also_special = {});

  std::vector<Piece> split_at_special(std::string_view text) const;
  // Refuses a special token whose flags make the tokenizers library match it only in some contexts.
  void check_found_as_spelled(int64_t id) const;
  // Special tokens that are spelled out in `text` are tokenized as plain text.
  Ids encode(std::string_view text, bool is_first, const EncodeRest& encode_rest) const;

  std::optional<int64_t> find_special(const std::string& spelling) const;
  bool is_special(int64_t id) const { return special_ids_.contains(id); }
  const std::set<int64_t>& special_ids() const { return special_ids_; }
  const std::map<int64_t, std::string>& spellings() const { return spellings_; }

 private:
  struct Flags {
    bool takes_space_before, takes_space_after, is_single_word;
  };

  std::vector<Piece> split(const Trie& tokens, std::string_view text) const;

  Normalizer normalize_;
  Trie special_or_verbatim_, verbatim_, normalized_;  // the last two have no special tokens
  std::unordered_map<int64_t, Flags> flags_;
  std::set<int64_t> special_ids_;
  std::map<int64_t, std::string> spellings_;
  std::map<int64_t, const char*> unsupported_flags_;
};

}  // namespace rt::tokenizers
