// The columns that `runtime predict` reads besides the sequences.
#pragma once

#include "tables/sheet.h"

namespace esm2 {

// A column that the user has named is required.
inline tables::Choice column_of(const rt::Options& options, const char* key,
                                std::vector<std::string> usual) {
  const auto given = options.find<std::string>(key);
  return {key, given ? std::vector{*given} : std::move(usual), given.has_value()};
}

inline tables::Choice id_column(const rt::Options& options) {
  return column_of(options, "id_column",
                   {"id", "name", "entry", "accession", "protein", "protein_id"});
}

inline tables::Choice mutation_column(const rt::Options& options) {
  return column_of(options, "mutation_column", {"mutation", "mutations", "mutant"});
}

}  // namespace esm2
