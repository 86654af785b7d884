// The normalizers and pre-tokenizers of tokenizer.json. An unknown step is refused.
#pragma once

#include <runtime/kit/tokenizers/text.hpp>

namespace rt::tokenizers {

// Returns the "model" of tokenizer.json, and refuses an unknown top-level key.
const Json& model_of(const Json& file);
bool is_byte_level(const Json& file);
// Refuses a normalizer or a pre-tokenizer of the file that has none of these types.
void check_step_types(const Json& file, Names types);

using Normalizer = std::function<std::string(std::string text)>;
Normalizer normalizer_of(const Json& step);

using Words = std::vector<std::string>;
// `is_first` says that the word begins the whole text.
using Splitter = std::function<Words(const std::string& word, bool is_first)>;
Splitter splitter_of(const Json& step);

}  // namespace rt::tokenizers
