// The alphabet of byte-level vocabularies, which has a printable character for each byte.
#pragma once

#include <optional>

#include <runtime/kit/tokenizers/text.hpp>

namespace rt::tokenizers {

std::vector<std::string> byte_symbols(std::string_view bytes);
// Returns the same symbols as one text.
std::string to_byte_level(std::string_view bytes);
// Returns nothing if a character is not in the alphabet.
std::optional<std::string> from_byte_level(std::string_view text);

}  // namespace rt::tokenizers
