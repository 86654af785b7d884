#include "predict/inputs.h"

#include "predict/columns.h"
#include "protein_files/readers.h"

namespace esm2 {
namespace {

using Add = std::function<void(proteins::Protein, std::string where, std::string mutation)>;

void add_fasta(const rt::files::Path& path, const Add& add) {
  constexpr int64_t kBytesAtOnce = 1 << 20;
  const proteins::ReadBlock read = proteins::read_fasta(path, {});
  int64_t number = 0;
  for (bool has_more = true; has_more;) {
    const proteins::Block block = read(kBytesAtOnce);
    for (const proteins::Protein& protein : block.parse())
      add(protein, rt::text(path.string(), ": record ", ++number, ", ", tables::shown(protein.id)),
          "");
    has_more = block.next.has_value();
  }
}

// Returns whether the table has mutations.
bool add_table(const rt::Options& options, const rt::files::Path& path, const Add& add) {
  tables::Choice mutations = mutation_column(options);
  mutations.is_required &= !options.has("mutations_path");
  tables::Sheet sheet(
      path, {{"column", {options.get<std::string>("column")}}, id_column(options), mutations});
  while (sheet.next()) {
    proteins::Protein protein = proteins::protein_in(sheet);
    protein.id = sheet.cell(1).text;
    add(std::move(protein), sheet.where(), sheet.cell(2).text);
  }
  return sheet.has(2);
}

}  // namespace

Inputs read_inputs(const rt::Options& options) {
  const bool allows_nucleotides = options.get<bool>("allow_nucleotides");
  Inputs inputs;
  for (const rt::files::Path& path : proteins::find_sources(options, /*are_tables=*/false)) {
    proteins::NucleotideCheck check;
    const Add add = [&](proteins::Protein protein, std::string where, std::string mutation) {
      if (!protein.damage.empty()) rt::refuse(protein.damage);
      if (!tables::is_line_of_text(protein.id))
        rt::refuse(where, ": its id is not one line of UTF-8; save the file as UTF-8");
      protein.looks_like_nucleotides &= !allows_nucleotides;
      check.add(protein, path);
      if (protein.id.empty()) protein.id = std::to_string(inputs.proteins.size() + 1);
      inputs.proteins.push_back({std::move(protein.id), std::move(protein.residues),
                                 std::move(where), std::move(mutation)});
    };
    if (proteins::is_csv(path) || tables::is_parquet(path)) {
      inputs.has_mutations |= add_table(options, path, add);
    } else {
      add_fasta(path, add);
    }
    if (check.records() == 0) rt::refuse(path.string(), ": it is empty, with no protein in it");
    check.finish(path);
  }
  return inputs;
}

}  // namespace esm2
