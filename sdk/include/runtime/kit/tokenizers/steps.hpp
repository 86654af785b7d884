// The normalizers, pre-tokenizers and decoders of tokenizer.json. An unknown step is refused.
#pragma once

#include <runtime/kit/tokenizers/text.hpp>

namespace rt::tokenizers {

// Returns the "model" of tokenizer.json, and refuses an unknown top-level key.
const Json& model_of(const Json& file);
bool is_byte_level(const Json& file);
// Refuses a normalizer or a pre-tokenizer of the file that has none of these types.
void check_step_types(const Json& file, Names types);

// `is_first` says that a text starts at the first character of the whole input, which Metaspace may
// treat differently. A step that drops this character clears it.
using Normalizer = std::function<std::string(std::string text, bool& is_first)>;
Normalizer normalizer_of(const Json& step);

using Words = std::vector<std::string>;
// No word is empty. Afterwards, `is_first` describes the first one.
using Splitter = std::function<Words(const std::string& text, bool& is_first)>;
Splitter splitter_of(const Json& step);

// With `is_first`, the space that marks the start of the first word is dropped.
using Decoder = std::function<std::string(Words tokens, bool is_first)>;
Decoder decoder_of(const Json& step);

}  // namespace rt::tokenizers
