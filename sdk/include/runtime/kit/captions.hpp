// The tokenizers of T5 and CLIP, the text encoders that condition image models. A special token
// that is spelled out in a caption is tokenized as plain text.
#pragma once

#include <runtime/kit/tokenizers/config.hpp>

namespace rt::tokenizers {

// Returns exactly `length` ids: the text's, truncated if necessary, then the end token and padding.
using CaptionTokenizer = std::function<Ids(std::string_view text, int64_t length)>;

// Reads the folder's config for a tokenizer of this class, and refuses unsupported settings.
Config caption_config(const files::Path& folder, const char* class_name, bool adds_prefix_space);

// Loads tokenizer.json or spiece.model.
CaptionTokenizer open_t5(const files::Path& folder);
// Loads tokenizer.json, or vocab.json and merges.txt.
CaptionTokenizer open_clip(const files::Path& folder);

}  // namespace rt::tokenizers
