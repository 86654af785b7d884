#include <unordered_map>

#include <runtime/kit/tokenizers/byte_level.hpp>

namespace rt::tokenizers {
namespace {

// Printable Latin-1 bytes map to themselves, and the others to consecutive code points from U+0100.
const std::vector<std::string>& alphabet() {
  static const std::vector<std::string> table = [] {
    std::vector<std::string> symbols;
    for (int32_t byte = 0, spare = 0x100; byte < 0x100; ++byte) {
      const bool is_printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      symbols.push_back(utf8_of(is_printable ? byte : spare++));
    }
    return symbols;
  }();
  return table;
}

}  // namespace

std::vector<std::string> byte_symbols(std::string_view bytes) {
  return characters(to_byte_level(bytes));
}

std::string to_byte_level(std::string_view bytes) {
  std::string text;
  for (const unsigned char byte : bytes) text += alphabet()[byte];
  return text;
}

std::optional<std::string> from_byte_level(std::string_view text) {
  static const auto byte_of = [] {
    std::unordered_map<std::string, char> table;
    for (int byte = 0; byte < 0x100; ++byte) table[alphabet()[byte]] = static_cast<char>(byte);
    return table;
  }();
  std::string bytes;
  for (const std::string& symbol : characters(text)) {
    const auto found = byte_of.find(symbol);
    if (found == byte_of.end()) return std::nullopt;
    bytes += found->second;
  }
  return bytes;
}

}  // namespace rt::tokenizers
