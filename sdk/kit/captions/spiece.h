// Reads SentencePiece's model file.
#pragma once

#include <runtime/kit/tokenizers/text.hpp>

namespace rt::tokenizers {

// Returns the model, the added tokens and the normalizer in the form of tokenizer.json. Refuses
// any model but a unigram one.
Json parse_spiece(std::string_view bytes);

}  // namespace rt::tokenizers
