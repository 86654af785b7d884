#include "protein_files/readers.h"

namespace proteins {

Protein protein_in(const tables::Sheet& sheet) {
  Residues residues;
  const std::optional<std::string> problem = residues.append(sheet.cell(0).text);
  Protein protein(residues.take());
  if (!sheet.damage().empty()) {
    protein.damage = sheet.damage();
  } else if (problem || protein.residues.empty() || tables::is_missing(sheet.cell(0).text)) {
    protein.damage =
        rt::text(sheet.where(), ": ", problem.value_or("its sequence is missing; remove the row"));
  }
  return protein;
}

ReadBlock read_csv(const rt::files::Path& path, const std::string& column, int64_t start) {
  const auto sheet =
      std::make_shared<tables::Sheet>(path, std::vector<tables::Choice>{{"column", {column}}});
  for (int64_t row = 0; row < start; ++row) sheet->next();
  return [sheet, rows = start](int64_t bytes) mutable -> Block {
    std::vector<Protein> proteins;
    bool has_more = true;
    for (; bytes > 0 && (has_more = sheet->next()); ++rows)
      bytes -= std::ssize(proteins.emplace_back(protein_in(*sheet)).residues) + 1;
    return {[proteins = std::move(proteins)] { return proteins; },
            has_more ? std::optional(Place{rows}) : std::nullopt, sheet->fraction_read()};
  };
}

}  // namespace proteins
