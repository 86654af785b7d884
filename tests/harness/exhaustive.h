// `make test` runs a covering subset of each test matrix, and RUNTIME_EXHAUSTIVE=1 runs all of it.
#pragma once

#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

using Strings = std::vector<std::string>;

inline bool is_exhaustive() {
  const char* value = std::getenv("RUNTIME_EXHAUSTIVE");
  return value != nullptr && std::string(value) == "1";
}

// Returns the columns that one row of a matrix runs. The subset is the diagonal, wrapped around
// until every row and every column is on it.
inline Strings columns_of_row(size_t row, size_t row_count, const Strings& columns) {
  Strings chosen;
  for (size_t i = 0; i < columns.size(); ++i) {
    if (is_exhaustive() || i % row_count == row || row % columns.size() == i)
      chosen.push_back(columns[i]);
  }
  return chosen;
}

// Returns each row with the columns that it runs.
inline std::vector<std::pair<std::string, Strings>> cover(const Strings& rows,
                                                          const Strings& columns) {
  std::vector<std::pair<std::string, Strings>> matrix;
  for (size_t i = 0; i < rows.size(); ++i)
    matrix.emplace_back(rows[i], columns_of_row(i, rows.size(), columns));
  return matrix;
}
