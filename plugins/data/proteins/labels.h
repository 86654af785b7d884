// Reads the labels in a table's rows.
#pragma once

#include <map>

#include <runtime/option.hpp>

#include "tables/numbers.h"

namespace proteins {

enum class LabelKind : uint8_t { kClass, kNumbers, kResidueClasses };

// Returns the sequence's column, followed by those of the labels.
std::vector<tables::Choice> labelled_columns(const rt::Options& options, LabelKind kind);

// Returns the classes that occur in the tables, or the names of the targets, one on each line.
std::string label_names_in(const rt::Options& options, const std::vector<rt::files::Path>& sources,
                           LabelKind kind);

// Turns the cells of one table into labels. Its errors are bad input, and name the row.
class LabelReader {
 public:
  // `names` are the model's classes or targets. `unlabelled` marks residues that have no class.
  LabelReader(LabelKind kind, std::vector<std::string> names, std::vector<std::string> unlabelled);

  // A class is given as its number.
  std::vector<float> read(const tables::Sheet& sheet, int64_t residues);
  void finish(const tables::Sheet& sheet) const;

 private:
  float class_of(const std::string& label, const tables::Sheet& sheet) const;
  // Returns the column of the model's target. Equal names pair up in any order.
  size_t column_of(size_t target, const tables::Sheet& sheet) const;

  LabelKind kind_;
  std::vector<std::string> names_, unlabelled_;
  std::map<std::string, int64_t> classes_;  // by name, and by any other spelling
  std::vector<size_t> columns_;             // by target
  std::vector<tables::NumberColumn> numbers_;
};

}  // namespace proteins
