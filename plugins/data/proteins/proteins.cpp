#include <algorithm>
#include <array>
#include <cmath>

#include <runtime/dataset.hpp>
#include <runtime/kit/files/file_types.hpp>
#include <runtime/kit/records.hpp>

#include "readers.h"
#include "tables/parquet_file.h"

namespace proteins {
namespace {

constexpr int64_t kEndTokens = 2;  // <cls> and <eos>
constexpr int kIndexFormat = 2;

// Parses the model's "vocabulary" property, which has one token per line in the order of their ids.
struct Vocabulary {
  Vocabulary(const rt::Options& options, const rt::Blueprint& model) {
    std::vector<std::string> tokens;
    std::istringstream lines(model.property("vocabulary").value_or(""));
    for (std::string token; std::getline(lines, token);) tokens.push_back(token);
    const auto id_of = [&](const char* token) {
      const auto found = std::ranges::find(tokens, token);
      if (found == tokens.end()) {
        options.refuse("plugin", "proteins needs a model whose vocabulary has ", token,
                       "; for this model, use the tensors or the synthetic dataset");
      }
      return found - tokens.begin();
    };
    size = std::ssize(tokens);
    start = id_of("<cls>");
    end = id_of("<eos>");
    mask = id_of("<mask>");
    unknown = id_of("<unk>");
    by_letter.fill(unknown);
    for (int64_t id = 0; id < size; ++id) {
      if (tokens[id].size() == 1) by_letter[static_cast<unsigned char>(tokens[id][0])] = id;
    }
  }

  int64_t size, start, end, mask, unknown;
  std::array<int64_t, 256> by_letter{};
};

// FASTA is often saved as .txt. BLAST and DIAMOND indexes only duplicate a file beside them.
bool may_hold_proteins(const rt::files::Path& file) {
  if (rt::files::has_suffix(file, {".txt"}))
    return rt::files::is_file(file) && rt::files::InputFile(file).read(0, 4).find('>') < 4;
  return !rt::files::is_metadata_file(file) &&
         !rt::files::has_suffix(file, {".phr", ".pin", ".psq", ".pdb", ".pot", ".ptf", ".pto",
                                       ".pjs", ".dmnd", ".ssi"});
}

// Neither gzip nor Parquet allows cheap random access, so the store holds the residues themselves.
rt::records::Store open_store(const rt::Options& options) {
  std::vector<std::string> suffixes = tables::kSuffixes;
  for (const std::string plain :
       {".fasta", ".fa", ".faa", ".fas", ".fsa", ".fst", ".mpfa", ".pep", ".aa"}) {
    suffixes.insert(suffixes.end(), {plain, plain + ".gz", plain + ".bgz"});
  }
  const std::vector<rt::files::Path> sources =
      rt::files::find(options, suffixes, "path", may_hold_proteins);
  const auto column = options.get<std::string>("column");
  const bool allows_nucleotides = options.get<bool>("allow_nucleotides");
  const auto produce = [&](const rt::records::Store::Add& add) {
    for (const rt::files::Path& source : sources) {
      bool is_empty = true;
      NucleotideCheck check(source);
      const Visit visit = [&](const std::string& residues) {
        is_empty = false;
        if (!allows_nucleotides) check.add(residues);
        add(residues);
      };
      tables::is_parquet(source) ? read_parquet(source, column, visit) : read_fasta(source, visit);
      if (is_empty) rt::refuse(source.string(), ": it is empty, with no protein in it");
      check.finish();
    }
  };
  return {options, "proteins", rt::text(kIndexFormat, " ", allows_nucleotides, " ", column),
          sources, produce};
}

class Proteins {
 public:
  static constexpr const char* name = "proteins";
  static constexpr const char* summary = "Masked protein sequences, from FASTA or Parquet";

  static std::vector<rt::Option> options() {
    using rt::Option;
    return {
        rt::files::path_option(),
        Option::string("column", "The Parquet column that holds the sequences, case-insensitive")
            .defaults_to("'sequence'"),
        Option::integer("max_length", "The maximum tokens per sample, including <cls> and <eos>")
            .defaults_to("1024")
            .at_least(kEndTokens + 1),
        Option::boolean("random_crop",
                        "Crop a long protein at a random offset, instead of keeping its start")
            .defaults_to("false"),
        Option::real("mask_probability",
                     "The probability that a residue is selected for prediction")
            .defaults_to("0.15")
            .above(0)
            .at_most(1),
        Option::boolean("allow_nucleotides", "Accept a file that looks like DNA or RNA as proteins")
            .keeps_results()
            .defaults_to("false"),
        rt::records::cache_option(),
    };
  }

  Proteins(const rt::Options& options, const rt::Blueprint& model)
      : vocabulary_(options, model),
        max_residues_(options.get<int64_t>("max_length") - kEndTokens),
        random_crop_(options.get<bool>("random_crop")),
        mask_probability_(options.get<double>("mask_probability")),
        store_(open_store(options)) {}

  static void stand_in(const rt::Options& options, const rt::Blueprint& /*model*/,
                       const rt::Sample& sample) {
    std::vector<int64_t> labels(options.get<int64_t>("max_length"), RT_IGNORED_LABEL);
    const double masked =
        options.get<double>("mask_probability") * static_cast<double>(labels.size());
    // The labels are evenly spaced, so that ranks that share a sample get equal numbers.
    for (int64_t i = 0; i < std::llround(masked); ++i)
      labels[i * std::ssize(labels) / std::llround(masked)] = 0;
    sample.set_zeros("input_ids", {std::ssize(labels)});
    sample.set("labels", labels);
  }

  int64_t size() const { return store_.size(); }
  uint64_t contents_hash() const { return store_.contents_hash(); }
  const std::vector<rt::files::Path>& sample_files() const { return store_.sources(); }
  int64_t length(int64_t index) const {
    return std::min(store_.length(index), max_residues_) + kEndTokens;
  }

  void read(int64_t index, const rt::RandomKey& key, const rt::Sample& sample) const {
    const int64_t whole = store_.length(index), kept = std::min(whole, max_residues_);
    const int64_t first = random_crop_ ? below(whole - kept + 1, key.uniform("crop", 1)[0]) : 0;
    std::vector<int64_t> ids{vocabulary_.start};
    for (const unsigned char letter : store_.part(index, first, kept)) {
      ids.push_back(vocabulary_.by_letter[letter]);
    }
    ids.push_back(vocabulary_.end);
    sample.set("labels", mask(ids, key));
    sample.set("input_ids", ids);
  }

 private:
  static int64_t below(int64_t limit, double uniform) {
    return static_cast<int64_t>(uniform * static_cast<double>(limit));
  }

  // Of the chosen residues, 80% become <mask>, 10% any token and 10% stay. Returns the labels.
  std::vector<int64_t> mask(std::vector<int64_t>& ids, const rt::RandomKey& key) const {
    std::vector<int64_t> labels(ids.size(), RT_IGNORED_LABEL);
    const std::vector<double> uniforms = key.uniform("mask", 3 * std::ssize(ids));
    for (size_t i = 1; i + 1 < ids.size(); ++i) {
      const double choice = uniforms[3 * i], action = uniforms[3 * i + 1],
                   token = uniforms[3 * i + 2];
      if (choice >= mask_probability_ || ids[i] == vocabulary_.unknown) continue;
      labels[i] = ids[i];
      if (action < 0.9) ids[i] = action < 0.8 ? vocabulary_.mask : below(vocabulary_.size, token);
    }
    return labels;
  }

  Vocabulary vocabulary_;
  int64_t max_residues_;
  bool random_crop_;
  double mask_probability_;
  rt::records::Store store_;
};

}  // namespace
}  // namespace proteins

RT_DATASET_PLUGIN(proteins::Proteins)
