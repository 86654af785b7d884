// Tables of proteins and labels, as people save them.
#include <regex>

#include "harness/proteins.h"
#include "harness/tensor_files.h"

namespace {

std::string with_all(const std::string& text, const char* pattern, const char* replacement) {
  return std::regex_replace(text, std::regex(pattern), replacement);
}

}  // namespace

TEST_CASE_FIXTURE(LabelledProteins,
                  "a table as a spreadsheet saves it gives the same run as the clean one") {
  const std::string german = with_all(with_all(kTable, ",", ";"), R"(\.)", ",");
  std::string lower = kTable, upper = kTable;
  std::ranges::transform(lower, lower.begin(), tolower);
  std::ranges::transform(upper, upper.begin(), toupper);
  const Strings variants{"\xEF\xBB\xBF" + with_all(german, "\n", "\r\n"),
                         "sep=;\n" + german,
                         "Sequence;;;;;\nMeasured in May, by \"us\"\n;;;;;\n" +
                             with_all(german, "\n", ";;\n;;;;;\n\n"),
                         with_all(german, ";", "\t"),
                         with_all(german, "([^;\n]+)", "\"$1\""),
                         with_all(with_all(kTable, ",", " , "), "\n", "\xC2\xA0\r"),
                         with_all(kTable, "p(\\d)", "\"two\nlines, \"\"$1\"\"\""),
                         with_all(kTable, "p4", "id,sequence,place,stability,yield,structure\np4"),
                         kTable.substr(0, kTable.size() - 1),
                         lower,
                         upper};
  for (const auto& [task, tables] : cover({kClasses, kNumbers, kResidues}, variants)) {
    const Arrays expected = read_checkpoint(train(task), 3);
    for (const std::string& table : task == kNumbers ? variants : tables) {
      write("saved.csv", table);
      CHECK_MESSAGE((read_checkpoint(train(task + "data.path=saved.csv"), 3) == expected), task,
                    table);
    }
  }
}

TEST_CASE_FIXTURE(LabelledProteins, "a fault in a table is named with its row") {
  const auto refuses_table = [&](const std::string& task, const char* pattern,
                                 const char* replacement, const Strings& parts) {
    write("bad.csv", "Title\n\n" + with_all(kTable, pattern, replacement));
    refuses("run exp.toml data.path=bad.csv" + task, parts);
  };
  refuses_table(kClasses, "GGHE,nucleus", "GGHE,", {"bad.csv: row 5", "missing"});
  refuses_table(kClasses, "GGHE,nucleus", "GGHE,#N/A", {"row 5", "missing", "#N/A"});
  refuses_table(kClasses, "GGHE,nucleus", "GGHE,Nucleus", {"row 5", "letter case"});
  refuses_table(kClasses, "GGHE,nucleus", "GGHE,nucleus.", {"row 5", "final period"});
  write("typo.csv", with_all(kTable, "GGHE,nucleus", "GGHE,nucelus"));
  CHECK(succeeds("run exp.toml run.dir=typo data.path=typo.csv" + kClasses)
            .mentions("row 3: no other row has the class \"nucelus\"") == 1);
  refuses_table(kClasses, "GGHE,nucleus", "GGHE,noyau \xE9", {"row 5", "UTF-8"});
  refuses_table(kClasses, "GGHE", "GG3E", {"row 5", "\"3\""});
  refuses_table(kClasses, "GGHE", "\"GGHE", {"row 5", "quote"});
  refuses_table(kClasses, "place", "where", {"no column \"place\"", "\"where\"", "label_column"});
  refuses_table(kClasses, "yield", "place", {"2 columns are named"});
  refuses_table(kClasses + "model.labels=[membrane,nucleus]", "^$", "",
                {"row 6", "\"secreted\"", "model.labels"});
  refuses_table(kClasses + "data.max_length=16", "^$", "",
                {"row 6", "17 residues", "long_proteins"});
  refuses_table(kNumbers, "-1.25", "NA", {"row 5", "\"stability\" is missing"});
  refuses_table(kNumbers, "-1.25", "-1,25", {"row 5", "7 cells", "decimal comma"});
  refuses_table(kNumbers, "-1.25", "\"-1,25\"",
                {"row 5", "either decimal points or decimal commas"});
  refuses_table(kNumbers, "-1.25", "12%", {"row 5", "12%"});
  refuses_table(kNumbers, ",(0\\.25|3),", ",\"1,250\",", {"row 7", "thousands"});
  refuses_table(kResidues, "CCCC\np3", "CCC\np3", {"row 5", "3 labels for 4 residues"});
  refuses("run exp.toml data.label_column=place", {"label_column", "model.task"});
  write("a.fasta", ">a\nMK\n");
  refuses("run exp.toml data.path=a.fasta" + kClasses, {"FASTA", "no labels"});

  write("bad.csv", with_all(kTable, "GGHE,nucleus", "GGHE,"));
  CHECK(
      metrics(train(kClasses + "data.path=bad.csv data.max_skipped=1")).back()["skipped_samples"] ==
      2);
}

TEST_CASE_FIXTURE(LabelledProteins, "a cropped protein keeps the labels of its residues") {
  write("long.csv", "sequence,structure\nMKVLAWHE,HHEECCHE\nGGHE,CCEH\n");
  write("cut.csv", "sequence,structure\nMKVLA,HHEEC\nGGHE,CCEH\n");
  CHECK((read_checkpoint(
             train(kResidues + "data.path=long.csv data.max_length=7 data.long_proteins=crop"),
             3) == read_checkpoint(train(kResidues + "data.path=cut.csv"), 3)));
  // Each residue's label is its letter, so a crop that moved them apart could not be learnt.
  write("same.csv", "sequence,structure\nHEEHHEHEEEHHHEHEHHEE,HEEHHEHEEEHHHEHEHHEE\n");
  const fs::path run = train(
      kResidues + "data.path=same.csv data.max_length=8 data.random_crop=true train.steps=30");
  CHECK(metrics(run).back()["model/accuracy"] == 1);
}

TEST_CASE_FIXTURE(LabelledProteins, "masked language modelling reads a table as it reads FASTA") {
  write("same.fasta",
        with_all(kTable.substr(kTable.find('\n') + 1), "(p\\d),(\\w+),.*", ">$1\n$2"));
  const std::string masking = "data.mask_probability=0.5 ";
  CHECK((read_checkpoint(train(masking), 3) ==
         read_checkpoint(train(masking + "data.path=same.fasta"), 3)));
}
