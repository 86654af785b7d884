// The kinds of model, and what they share.
#pragma once

#include <array>
#include <optional>

#include <runtime/kit/tokenizers/model.hpp>

namespace rt::tokenizers {

// Returns an empty string if the key is missing or null.
std::string text_or_empty(const Json& object, const char* key);

// What a model gives for text that its vocabulary lacks.
class Fallback {
 public:
  Fallback(const Json& model, const TokenIds& vocabulary);

  // Appends a token such as <0x0A> for each byte. Returns false, and appends nothing, if the model
  // has no byte fallback or lacks one of those tokens.
  bool add_bytes(std::string_view text, Ids& ids) const;
  bool names_unknown() const { return names_unknown_; }
  bool is_unknown(int64_t id) const { return id == unknown_id_; }
  // Refuses `text` if the vocabulary has no unknown token.
  int64_t unknown_id(std::string_view text) const;

 private:
  std::array<std::optional<int64_t>, 256> byte_ids_;
  std::optional<int64_t> unknown_id_;
  bool names_unknown_ = false;
};

// `tokens` is the vocabulary without the tokens that a text must not be matched with.
WordEncoder unigram_of(const Json& model, const TokenIds& tokens, const Fallback& fallback);
WordEncoder word_piece_of(const Json& model, const TokenIds& tokens, const Fallback& fallback);
// BPE needs the whole vocabulary, since its merges may name any token.
WordEncoder bpe_of(const Json& model, TokenIds vocabulary, const Fallback& fallback,
                   const std::set<int64_t>& special);

}  // namespace rt::tokenizers
