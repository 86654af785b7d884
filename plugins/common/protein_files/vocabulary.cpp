#include "protein_files/vocabulary.h"

#include <algorithm>
#include <sstream>

namespace proteins {

Vocabulary::Vocabulary(const std::string& lines, const rt::Options& options, const char* key) {
  std::vector<std::string> tokens;
  std::istringstream input(lines);
  for (std::string token; std::getline(input, token);) tokens.push_back(token);
  const auto find = [&](const char* token) {
    const auto found = std::ranges::find(tokens, token);
    if (found == tokens.end()) {
      options.refuse(key, "proteins needs a model whose vocabulary has ", token,
                     "; for this model, use the tensors or the synthetic dataset");
    }
    return found - tokens.begin();
  };
  size = std::ssize(tokens);
  start = find("<cls>");
  end = find("<eos>");
  mask = find("<mask>");
  unknown = find("<unk>");
  by_letter.fill(unknown);
  for (int64_t id = 0; id < size; ++id) {
    if (tokens[id].size() == 1) by_letter[static_cast<unsigned char>(tokens[id][0])] = id;
  }
}

std::vector<int64_t> Vocabulary::encode(std::string_view residues) const {
  std::vector<int64_t> ids{start};
  for (const char residue : residues) ids.push_back(id_of(residue));
  ids.push_back(end);
  return ids;
}

}  // namespace proteins
