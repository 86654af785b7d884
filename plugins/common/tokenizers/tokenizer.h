// A language model's tokenizer.json: byte-level or SentencePiece-style BPE.
#pragma once

#include <bitset>
#include <set>

#include "tokenizers/bpe.h"
#include "tokenizers/steps.h"

namespace tokenizers {

class Tokenizer {
 public:
  // Text, or one added token.
  struct Piece {
    std::string_view text;
    std::optional<int64_t> id{};
  };

  // `also_special` are ids of added tokens that count as special whatever the file says.
  explicit Tokenizer(const Json& file, const std::set<int64_t>& also_special = {});

  std::vector<Piece> split_at_special(std::string_view text) const { return special_.split(text); }
  // Special tokens in it stay text. `is_first` says that nothing was spelled out before it.
  Ids encode(std::string_view text, bool is_first) const;
  // Leaves special tokens out.
  std::string decode(const Ids& ids) const;

  std::optional<int64_t> find_special(const std::string& token) const;
  // Empty for an id that it does not have.
  std::string token(int64_t id) const;
  // What the tokenizer puts before a text when it is asked to add special tokens.
  const Ids& opening() const { return opening_; }

 private:
  struct Added {
    int64_t id;
    bool takes_space_before, takes_space_after;
  };

  struct AddedTokens {
    void add(const std::string& text, Added token);
    std::vector<Piece> split(std::string_view text) const;

    std::map<std::string, Added, std::less<>> by_text;
    std::set<size_t, std::greater<>> lengths;
    std::bitset<256> first_bytes;
  };

  void read_opening(const Json& step);
  void look_up(const std::string& word, Ids& ids) const;

  Bpe bpe_;
  Normalizer normalize_;
  Splitter split_;
  AddedTokens special_, ordinary_;
  std::map<int64_t, std::string> tokens_;
  Ids opening_;
  std::optional<int64_t> unknown_;
  bool has_byte_fallback_, fuses_unknown_, takes_whole_words_, is_byte_level_;
};

}  // namespace tokenizers
