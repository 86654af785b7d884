// Runs a tokenizer.json as the tokenizers library does. What it cannot run is refused by name.
#pragma once

#include <set>

#include <runtime/kit/tokenizers/added_tokens.hpp>
#include <runtime/kit/tokenizers/byte_level.hpp>
#include <runtime/kit/tokenizers/model.hpp>
#include <runtime/kit/tokenizers/steps.hpp>

namespace rt::tokenizers {

// Holds the ids of words, for one tokenizer and one thread.
using WordCache = std::unordered_map<std::string, Ids>;

class Tokenizer {
 public:
  // `also_special` lists ids of added tokens that count as special, whatever the file says.
  explicit Tokenizer(const Json& file, const std::set<int64_t>& also_special = {});

  const AddedTokens& added() const { return added_; }
  // Special tokens that are spelled out in `text` are tokenized as plain text. `is_first` says that
  // `text` starts the whole input. A `cache` speeds up a thread that encodes much text.
  Ids encode(std::string_view text, bool is_first, WordCache* cache = nullptr) const;
  // Skips special tokens and unknown ids. Without `is_first`, the ids continue a text, so the
  // space before their first word is kept.
  std::string decode(const Ids& ids, bool is_first = true) const;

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

  AddedTokens added_;
  Splitter split_;
  WordEncoder encode_word_;
  Decoder decode_;
  std::unordered_map<int64_t, std::string> tokens_;
  Ids prefix_ids_, suffix_ids_;
};

}  // namespace rt::tokenizers
