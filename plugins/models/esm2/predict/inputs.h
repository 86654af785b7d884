// Reads the proteins and the mutations of `runtime predict`.
#pragma once

#include <runtime/option.hpp>

#include "protein_files/vocabulary.h"

namespace esm2 {

struct NamedProtein {
  std::string id, residues;
  std::string where;     // for messages
  std::string mutation;  // from its row, if the table has that column
};

struct Inputs {
  std::vector<NamedProtein> proteins;
  bool has_mutations = false;
};

// Reads predict.path, in order. A row with no id gets its number among the proteins, from 1.
Inputs read_inputs(const rt::Options& options);

struct Substitution {
  int64_t position;  // from 0
  char letter;
};

struct Mutation {
  size_t protein;  // the first of the inputs with these residues
  std::string id;  // as the user gave them
  std::string name;
  std::vector<Substitution> substitutions;
};

// Returns the mutations of predict.mutations, predict.mutations_path or the inputs' own rows.
std::vector<Mutation> read_mutations(const rt::Options& options, const Inputs& inputs,
                                     const proteins::Vocabulary& vocabulary);

// Parses a text such as A24G or A24G:L30P, in which `first_number` is that of the first residue.
// An error starts with `where`.
std::vector<Substitution> parse_mutation(const std::string& text, const std::string& residues,
                                         int64_t first_number, const std::string& where);

}  // namespace esm2
