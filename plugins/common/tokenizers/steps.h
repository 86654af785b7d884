// What tokenizer.json says to do with text before it is looked up. An unknown step is refused.
#pragma once

#include "tokenizers/text.h"

namespace tokenizers {

using Normalizer = std::function<std::string(std::string text)>;
Normalizer normalizer_of(const Json& step);

using Words = std::vector<std::string>;
// `is_first` says that the word begins the whole text.
using Splitter = std::function<Words(const std::string& word, bool is_first)>;
Splitter splitter_of(const Json& step);

}  // namespace tokenizers
