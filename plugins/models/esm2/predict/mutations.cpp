#include <algorithm>
#include <charconv>
#include <set>
#include <sstream>
#include <unordered_map>

#include "predict/columns.h"
#include "predict/inputs.h"

namespace esm2 {
namespace {

using tables::shown;

constexpr std::string_view kAminoAcids = "ACDEFGHIKLMNPQRSTVWY";

class MutationList {
 public:
  MutationList(const rt::Options& options, const Inputs& inputs,
               const proteins::Vocabulary& vocabulary)
      : proteins_(inputs.proteins),
        vocabulary_(vocabulary),
        first_number_(options.get<int64_t>("first_residue")) {
    for (size_t i = 0; i < proteins_.size(); ++i) first_with_.try_emplace(proteins_[i].residues, i);
  }

  void add(const NamedProtein& protein, const std::string& name, const std::string& where) {
    const Mutation& mutation =
        all.emplace_back(first_with_.at(protein.residues), protein.id, name,
                         parse_mutation(name, protein.residues, first_number_, where));
    for (const auto& [position, letter] : mutation.substitutions) {
      for (const char residue : {protein.residues[position], letter}) {
        if (vocabulary_.id_of(residue) == vocabulary_.unknown)
          rt::refuse(where, ": ", shown(name), " has the letter ", residue,
                     ", which is no residue of the model's");
      }
    }
  }

  void add_every_substitution(const NamedProtein& protein) {
    for (int64_t number = first_number_; const char own : protein.residues) {
      for (const char letter : kAminoAcids) {
        if (letter != own && kAminoAcids.find(own) != std::string_view::npos)
          add(protein, rt::text(own, number, letter), protein.where);
      }
      ++number;
    }
  }

  void add_table(const rt::Options& options, const rt::files::Path& path) {
    // An id that stands for several sequences is an error only if it is used.
    std::unordered_map<std::string_view, const NamedProtein*> by_id;
    for (const NamedProtein& protein : proteins_) {
      const NamedProtein*& known = by_id.try_emplace(protein.id, &protein).first->second;
      if (known != nullptr && known->residues != protein.residues) known = nullptr;
    }
    tables::Choice mutations = mutation_column(options), ids = id_column(options);
    mutations.is_required = true;
    ids.is_required = proteins_.size() > 1;
    for (tables::Sheet sheet(path, {mutations, ids}); sheet.next();) {
      if (!sheet.damage().empty()) rt::refuse(sheet.damage());
      const std::string& id = sheet.cell(1).text;
      if (!tables::is_line_of_text(id))
        rt::refuse(sheet.where(), ": its id is not one line of UTF-8");
      // With one protein, the ids may be those of its variants.
      const auto found = proteins_.size() == 1 ? by_id.begin() : by_id.find(id);
      if (found == by_id.end() || found->second == nullptr) {
        rt::refuse(
            sheet.where(), ": ",
            found == by_id.end() ? "no protein of predict.path has" : "several proteins have",
            " the id ", shown(id), "; expected one");
      }
      add(*found->second, sheet.cell(0).text, sheet.where());
      if (!id.empty()) all.back().id = id;
    }
  }

  std::vector<Mutation> all;

 private:
  const std::vector<NamedProtein>& proteins_;
  const proteins::Vocabulary& vocabulary_;
  int64_t first_number_;
  std::unordered_map<std::string_view, size_t> first_with_;  // by residues
};

}  // namespace

std::vector<Substitution> parse_mutation(const std::string& text, const std::string& residues,
                                         int64_t first_number, const std::string& where) {
  std::string spaced = text;
  for (char& byte : spaced) {
    const bool separates = std::string_view(":,;/+").find(byte) != std::string_view::npos;
    byte = separates ? ' ' : static_cast<char>(std::toupper(static_cast<unsigned char>(byte)));
  }
  if (spaced == "WT") return {};
  const auto refuse_form = [&] {
    rt::refuse(where, ": got the mutation ", shown(text),
               ", expected substitutions such as A24G or A24G:L30P, or WT");
  };
  const auto is_letter = [](char byte) { return byte >= 'A' && byte <= 'Z'; };
  std::vector<Substitution> substitutions;
  std::set<int64_t> positions;
  std::istringstream words(spaced);
  for (std::string word; words >> word;) {
    if (word.size() < 3 || !is_letter(word.front()) || !is_letter(word.back())) refuse_form();
    int32_t number = 0;
    const auto [end, error] = std::from_chars(&word[1], &word.back(), number);
    if (error != std::errc() || end != &word.back()) refuse_form();
    const int64_t position = number - first_number;
    if (position < 0 || position >= std::ssize(residues)) {
      rt::refuse(where, ": ", word, " is outside the protein, whose residues are numbered ",
                 first_number, " to ", first_number + std::ssize(residues) - 1,
                 "; see predict.first_residue");
    }
    if (residues[position] != word.front()) {
      rt::refuse(where, ": ", word, " expects ", word.front(), " at position ", number,
                 ", but the sequence has ", residues[position],
                 " there; give the wild-type sequence, and the number of its first residue in "
                 "predict.first_residue");
    }
    if (!positions.insert(position).second)
      rt::refuse(where, ": ", shown(text), " changes position ", number, " twice");
    substitutions.push_back({position, word.back()});
  }
  if (substitutions.empty()) refuse_form();
  return substitutions;
}

std::vector<Mutation> read_mutations(const rt::Options& options, const Inputs& inputs,
                                     const proteins::Vocabulary& vocabulary) {
  MutationList list(options, inputs, vocabulary);
  if (options.has("mutations_path")) {
    for (const rt::files::Path& path : rt::files::expand_paths(options, "mutations_path"))
      list.add_table(options, path);
  } else if (const auto names = options.find<std::vector<std::string>>("mutations")) {
    for (const NamedProtein& protein : inputs.proteins) {
      for (const std::string& name : *names)
        name == "all" ? list.add_every_substitution(protein)
                      : list.add(protein, name, protein.where);
    }
  } else if (inputs.has_mutations) {
    for (const NamedProtein& protein : inputs.proteins)
      list.add(protein, protein.mutation, protein.where);
  }
  if (list.all.empty())
    options.refuse(
        "mutations",
        "there are none to score; list them here, or name a table in predict.mutations_path");
  return std::move(list.all);
}

}  // namespace esm2
