#include <algorithm>
#include <array>
#include <cctype>

#include "protein_files/readers.h"

namespace proteins {

std::optional<std::string> Residues::append(std::string_view letters) {
  for (const unsigned char letter : letters) {
    if (std::isalpha(letter) != 0 || letter == '*') {
      residues_ += static_cast<char>(std::toupper(letter));
    } else if (std::isspace(letter) == 0 && letter != '-' && letter != '.') {
      const std::string shown = std::isprint(letter) != 0
                                    ? rt::text('"', letter, '"')
                                    : rt::text("the byte 0x", std::hex, static_cast<int>(letter));
      return "got " + shown + " in a sequence, expected letters, *, - or .";
    }
  }
  if (residues_.size() > kMaxResidues) {
    return rt::text("a sequence is longer than the limit of ", kMaxResidues,
                    " residues; is it a genome?");
  }
  return std::nullopt;
}

std::string Residues::take() {
  residues_.erase(residues_.find_last_not_of('*') + 1);
  return std::exchange(residues_, {});
}

// A, C, G, T, U and N make up about a quarter of a typical protein. Repeats such as poly-A and
// Gly-Ala pass because they use fewer than three of the four bases.
Protein::Protein(std::string letters) : residues(std::move(letters)) {
  std::array<int32_t, 32> counts{};
  for (const char letter : residues) ++counts[letter % 32];
  const auto count = [&](char letter) -> int64_t { return counts[letter % 32]; };
  const std::array bases{count('A'), count('C'), count('G'), count('T') + count('U')};
  const int64_t nucleotides = bases[0] + bases[1] + bases[2] + bases[3] + count('N');
  looks_like_nucleotides =
      10 * nucleotides >= 9 * std::ssize(residues) && std::ranges::count(bases, 0) <= 1;
}

void NucleotideCheck::add(const Protein& protein, const rt::files::Path& path) {
  constexpr int64_t kEnoughLetters = 1 << 24;
  ++records_;
  letters_ += std::ssize(protein.residues);
  if (!protein.looks_like_nucleotides) return;
  if (suspect_records_++ == 0) first_suspect_ = records_;
  suspect_letters_ += std::ssize(protein.residues);
  if (suspect_letters_ > kEnoughLetters) finish(path);
}

// A peptide can look like DNA by chance, and large protein databases hold a few stray genes.
void NucleotideCheck::finish(const rt::files::Path& path) const {
  const int64_t min_letters = suspect_records_ == records_ ? 12 : 50;
  if (suspect_letters_ < min_letters || 10 * suspect_letters_ < letters_) return;
  rt::refuse(path.string(), ": it holds nucleotides, expected proteins: ", suspect_records_,
             " of the ", records_, " sequences read look like DNA or RNA, first number ",
             first_suspect_,
             ". Translate them, or set data.allow_nucleotides=true if they are meant as residues");
}

}  // namespace proteins
