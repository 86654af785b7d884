#pragma once

#include "harness/workspace.h"

// The tiny ESM-2 on table.csv, whose seven proteins have labels for each of the heads.
class LabelledProteins : public Workspace {
 public:
  static inline const std::string
      kClasses = " model.task=sequence_classification data.label_column=place ",
      kNumbers = " model.task=sequence_regression data.label_column=[stability,yield] ",
      kResidues = " model.task=token_classification data.label_column=structure data.unlabelled=- ";
  static inline const std::string kTable =
      "id,sequence,place,stability,yield,structure\n"
      "p1,MKVLAWHE,membrane,0.5,1,HHHEEC-C\n"
      "p2,GGHE,nucleus,-1.25,0,CCCC\n"
      "p3,MTEYKLVVVGAGGVGKS,secreted,2,1e-2,CEEEEEEECCCCCHHHH\n"
      "p4,W,nucleus,0.125,3,-\n"
      "p5,MLLFPQ,membrane,1.5,-2,HHHHCC\n"
      "p6,DEKRDEKRDE,nucleus,-0.75,0.25,CCHHHHHHCC\n"
      "p7,MQIFVKTLTGK,secreted,0,1,EEEEEECCCCC\n";

  LabelledProteins() {
    write("table.csv", kTable);
    const std::string config = read_text(*this / "exp.toml"),
                      data = "plugin = \"tensors\"\npath = \"samples.safetensors\"";
    write("exp.toml", std::string(config).replace(config.find(data), data.size(),
                                                  "plugin = \"proteins\"\npath = \"table.csv\""));
    validation = " validation.path=table.csv ";
  }
};
