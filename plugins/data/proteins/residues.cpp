#include <cctype>

#include "readers.h"

namespace proteins {

std::optional<std::string> Residues::append(std::string_view letters) {
  for (const unsigned char letter : letters) {
    if (std::isalpha(letter) != 0 || letter == '*' || letter == '-' || letter == '.') {
      residues_ += static_cast<char>(std::toupper(letter));
    } else if (std::isspace(letter) == 0) {
      const std::string shown = std::isprint(letter) != 0
                                    ? rt::text('"', letter, '"')
                                    : rt::text("the byte 0x", std::hex, static_cast<int>(letter));
      return "got " + shown + " in a sequence, expected letters, *, - or .";
    }
  }
  if (residues_.size() > kMaxResidues) {
    return rt::text("a sequence is longer than the limit of ", kMaxResidues, " residues");
  }
  return std::nullopt;
}

std::string Residues::take() {
  residues_.erase(residues_.find_last_not_of('*') + 1);
  return std::exchange(residues_, {});
}

}  // namespace proteins
