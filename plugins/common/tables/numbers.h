#pragma once

#include <string>

#include "tables/sheet.h"

namespace tables {

// Parses the numbers of one column, which may have decimal points or decimal commas.
class NumberColumn {
 public:
  // Refuses anything but a finite number, and a column that mixes both marks.
  float parse(const Sheet& sheet, size_t column);
  // Call this after the last row. It refuses a column whose marks may all separate thousands.
  void finish(const Sheet& sheet, size_t column) const;

 private:
  char mark_ = '\0';
  std::string first_marked_;  // for messages
  bool is_ambiguous_ = true;
};

}  // namespace tables
