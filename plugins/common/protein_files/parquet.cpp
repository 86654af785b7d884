#include "protein_files/readers.h"

namespace proteins {
namespace {

std::vector<Protein> parse_rows(const std::vector<std::string>& rows, const rt::files::Path& path,
                                int64_t row) {
  std::vector<Protein> proteins;
  Residues residues;
  for (const std::string& letters : rows) {
    const auto problem = residues.append(letters);
    Protein& protein = proteins.emplace_back(residues.take());
    if (problem || protein.residues.empty()) {
      protein = Protein("");
      protein.damage = rt::text(path.string(), ": row ", row, " (from 0): ",
                                problem.value_or("its sequence is null or empty; remove the row"));
    }
    ++row;
  }
  return proteins;
}

}  // namespace

ReadBlock read_parquet(const rt::files::Path& path, const std::string& column,
                       const tables::Part& part, int64_t start) {
  return [path, sequences = std::make_shared<tables::TextColumn>(path, column, "FASTA", part,
                                                                 start)](int64_t bytes) -> Block {
    constexpr int64_t kBytesPerRow = 16;  // A few bytes can encode billions of empty rows.
    const int64_t first_row = sequences->row();
    std::vector<std::string> rows;
    while (!sequences->has_ended() && bytes > 0)
      bytes -= std::ssize(rows.emplace_back(sequences->next().value_or(""))) + kBytesPerRow;
    const std::optional<int64_t> next = sequences->position();
    return {std::bind_front(parse_rows, std::move(rows), path, first_row),
            next ? std::optional(Place{*next}) : std::nullopt, sequences->fraction_read()};
  };
}

}  // namespace proteins
