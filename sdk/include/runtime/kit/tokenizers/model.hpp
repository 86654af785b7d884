// The "model" of tokenizer.json, which turns a word into ids: BPE, Unigram, WordPiece or WordLevel.
#pragma once

#include <set>

#include <runtime/kit/tokenizers/trie.hpp>

namespace rt::tokenizers {

// Reads the model's "vocab", which is a map from tokens to ids or a list of tokens and scores.
TokenIds vocabulary_of(const Json& model);

// Appends the ids of a word that is not empty.
using WordEncoder = std::function<void(const std::string& word, Ids& ids)>;
// A text that spells one of the `special` tokens is not looked up as that token.
WordEncoder word_encoder_of(const Json& model, const std::set<int64_t>& special);

}  // namespace rt::tokenizers
