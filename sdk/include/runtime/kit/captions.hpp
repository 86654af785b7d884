// The tokenizers of the text encoders that condition image models. Text that spells a special
// token stays text.
#pragma once

#include <runtime/kit/tokenizers/config.hpp>

namespace rt::tokenizers {

// Gives exactly `length` ids: the text's, cut if need be, the end token, and padding.
using CaptionTokenizer = std::function<Ids(std::string_view text, int64_t length)>;

// The folder's config, for a tokenizer of this class. Refuses settings that captions do not follow.
Config caption_config(const files::Path& folder, const char* class_name, bool adds_prefix_space);

// From tokenizer.json or spiece.model.
CaptionTokenizer open_t5(const files::Path& folder);
// From tokenizer.json, or vocab.json and merges.txt.
CaptionTokenizer open_clip(const files::Path& folder);

}  // namespace rt::tokenizers
