// Fuzzes the readers of CSV: its header, its numbers, its labels and its mutations.
#include <cmath>

#include "harness.h"
#include "predict/inputs.h"
#include "protein_files/readers.h"
#include "proteins/labels.h"

void fuzz::try_input(std::string_view input) {
  using proteins::LabelKind;
  accepts<rt::Error>("a.csv", [&] {
    tables::Sheet sheet(file_with("a.csv", input),
                        {{"column", {"sequence"}}, {"label_column", {"label"}}});
    std::vector<proteins::LabelReader> readers{{LabelKind::kClass, {"a", "B"}, {}},
                                               {LabelKind::kResidueClasses, {"H", "0"}, {"-"}},
                                               {LabelKind::kNumbers, {"label"}, {}}};
    for (int64_t row = 0; sheet.next();) {
      require(std::exchange(row, sheet.row()) < sheet.row(), "the rows' numbers grow");
      const std::string residues = proteins::protein_in(sheet).residues;
      for (proteins::LabelReader& reader : readers) {
        accepts<rt::Error>("a.csv", [&] {
          for (const float label : reader.read(sheet, std::ssize(residues)))
            require(std::isfinite(label), "a label is finite");
        });
      }
      accepts<rt::Error>("a.csv", [&] {
        for (const auto& [position, letter] :
             esm2::parse_mutation(sheet.cell(1).text, residues, 1, sheet.where()))
          require(position >= 0 && position < std::ssize(residues), "a mutation is in its protein");
      });
    }
    readers.back().finish(sheet);
  });
}
