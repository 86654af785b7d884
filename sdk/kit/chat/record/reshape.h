#pragma once

#include <runtime/kit/chat/turn.hpp>

namespace rt::chat {

// Rewrites layouts of Hugging Face datasets for the record parser:
// - a Sequence of dicts, which is stored as a dict of lists;
// - The Cauldron's `texts` of user and assistant;
// - `images` without placeholders, beside those `texts` or TRL's `messages` or `prompt`.
Data reshaped(Data record);

}  // namespace rt::chat
