// Runs a language model's tokenizer.json, with byte-level or SentencePiece-style BPE.
#pragma once

#include <set>

#include <runtime/kit/tokenizers/added_tokens.hpp>
#include <runtime/kit/tokenizers/bpe.hpp>
#include <runtime/kit/tokenizers/steps.hpp>

namespace rt::tokenizers {

class Tokenizer {
 public:
  // `also_special` lists ids of added tokens that count as special, whatever the file says.
  explicit Tokenizer(const Json& file, const std::set<int64_t>& also_special = {});

  const AddedTokens& added() const { return added_; }
  // Special tokens that are spelled out in `text` are tokenized as plain text. `is_first` says that
  // `text` starts the whole input.
  Ids encode(std::string_view text, bool is_first) const;
  // Skips special tokens.
  std::string decode(const Ids& ids) const;

  std::optional<int64_t> find_special(const std::string& token) const {
    return added_.find_special(token);
  }
  // Returns an empty string for an unknown id.
  std::string token(int64_t id) const;
  // These are the ids that add_special_tokens=True puts before and after a text.
  const Ids& prefix_ids() const { return prefix_ids_; }
  const Ids& suffix_ids() const { return suffix_ids_; }

 private:
  void read_post_processor(const Json& step);
  void look_up(const std::string& word, Ids& ids) const;

  Bpe bpe_;
  Splitter split_;
  AddedTokens added_;
  std::map<int64_t, std::string> tokens_;
  Ids prefix_ids_, suffix_ids_;
  std::optional<int64_t> unknown_;
  bool has_byte_fallback_, fuses_unknown_, takes_whole_words_, is_byte_level_;
};

}  // namespace rt::tokenizers
