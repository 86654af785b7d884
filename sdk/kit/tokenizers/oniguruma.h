// The patterns of tokenizer.json are written for Oniguruma, in its Ruby syntax. PCRE2 would accept
// many of them with another meaning, so they are translated.
#pragma once

#include <runtime/kit/tokenizers/text.hpp>

namespace rt::tokenizers {

// These are the insides of character classes, for PCRE2.
constexpr const char* kSpaceCharacters = R"(\t-\r\x{85}\p{Z})";
constexpr const char* kWordCharacters = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
// Where the tokenizers library has a fixed pattern, these count as word characters too.
constexpr const char* kJoiners = R"(\x{200C}\x{200D})";

// Refuses a construct that it cannot translate, by name.
Regex oniguruma_regex(std::string_view pattern);

}  // namespace rt::tokenizers
