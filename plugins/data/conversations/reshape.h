#pragma once

#include <runtime/kit/chat/turn.hpp>

namespace conversations {

// Rewrites two layouts of Hugging Face datasets as lists of turns: a Sequence of dicts, which is
// stored as a dict of lists, and The Cauldron's `texts` of user and assistant.
rt::chat::Data reshaped(rt::chat::Data record);

}  // namespace conversations
