// The tokenizers of the text encoders that condition picture models. Text that spells a special
// token stays text.
#pragma once

#include "tokenizers/text.h"

namespace tokenizers {

// Gives exactly `length` ids: the text's, cut if need be, the end token, and padding.
using CaptionTokenizer = std::function<Ids(std::string_view text, int64_t length)>;

// From spiece.model or tokenizer.json.
CaptionTokenizer open_t5(const files::Path& folder);
// From vocab.json and merges.txt, or tokenizer.json.
CaptionTokenizer open_clip(const files::Path& folder);

}  // namespace tokenizers
