#include <algorithm>
#include <array>
#include <cmath>

#include <runtime/dataset.hpp>
#include <runtime/kit/compression.hpp>
#include <runtime/kit/files/file_types.hpp>
#include <runtime/kit/records/streaming.hpp>

#include "index.h"
#include "readers.h"

namespace proteins {
namespace {

constexpr int64_t kEndTokens = 2;  // <cls> and <eos>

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

std::vector<rt::files::Path> find_sources(const rt::Options& options) {
  std::vector<std::string> suffixes = tables::kSuffixes;
  for (const std::string plain :
       {".fasta", ".fa", ".faa", ".fas", ".fsa", ".fst", ".mpfa", ".pep", ".aa"}) {
    suffixes.push_back(plain);
    for (const std::string& packed : rt::compression::kSuffixes) suffixes.push_back(plain + packed);
  }
  return rt::files::find(options, suffixes, "path", may_hold_proteins);
}

// Crops and masks a protein.
class Masker {
 public:
  // `part` returns some of the protein's residues.
  using Part = std::function<std::string(int64_t first, int64_t count)>;

  Masker(const rt::Options& options, const rt::Blueprint& model)
      : vocabulary_(options, model),
        max_residues_(options.get<int64_t>("max_length") - kEndTokens),
        random_crop_(options.get<bool>("random_crop")),
        mask_probability_(options.get<double>("mask_probability")) {}

  int64_t length(int64_t residues) const { return std::min(residues, max_residues_) + kEndTokens; }

  void fill(int64_t residues, const Part& part, const rt::RandomKey& key,
            const rt::Sample& sample) const {
    const int64_t kept = std::min(residues, max_residues_);
    const int64_t first = random_crop_ ? below(residues - kept + 1, key.uniform("crop", 1)[0]) : 0;
    std::vector<int64_t> ids{vocabulary_.start};
    for (const unsigned char letter : part(first, kept))
      ids.push_back(vocabulary_.by_letter[letter]);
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
};

class ProteinChunk : public rt::Chunk {
 public:
  ProteinChunk(const Masker& masker, std::vector<Protein> proteins)
      : masker_(masker), proteins_(std::move(proteins)) {}

  int64_t size() const override { return std::ssize(proteins_); }
  int64_t length(int64_t index) const override {
    return masker_.length(std::ssize(proteins_[index].residues));
  }
  void read(int64_t index, const rt::RandomKey& key, const rt::Sample& sample) const override {
    const Protein& protein = proteins_[index];
    if (!protein.damage.empty()) throw rt::Error(RT_DAMAGED_SAMPLE, protein.damage);
    const auto part = [&](int64_t first, int64_t count) {
      return protein.residues.substr(first, count);
    };
    masker_.fill(std::ssize(protein.residues), part, key, sample);
  }

 private:
  const Masker& masker_;
  std::vector<Protein> proteins_;
};

class ProteinShards : public rt::records::FileShards {
 public:
  ProteinShards(const rt::Options& options, const std::vector<rt::files::Path>& sources,
                std::vector<tables::Part> parts, const Masker& masker)
      : FileShards(options, sources, std::ssize(parts),
                   rt::files::Hash().add(options.get<std::string>("column"))),
        column_(options.get<std::string>("column")),
        allows_nucleotides_(options.get<bool>("allow_nucleotides")),
        parts_(std::move(parts)),
        masker_(masker) {}

  int64_t size(int64_t shard) const override {
    return row_counts_.of(files[parts_.at(shard).file], parts_[shard]);
  }

  std::unique_ptr<rt::ShardReader> open(int64_t shard, int64_t start) const override {
    const tables::Part& part = parts_.at(shard);
    check_unchanged(part.file);
    const rt::files::Path& path = files[part.file];
    // Only a file's start is checked for DNA, since a database may have a run of stray genes.
    bool checks = !allows_nucleotides_ && part.number == 0 && start == 0;
    return rt::reader_of([=, this, read = read_parquet(path, column_, part, start)]() mutable {
      const Block block = read(per_chunk(kWindowBytes));
      std::vector<Protein> proteins = block.parse();
      if (std::exchange(checks, false)) {
        NucleotideCheck check;
        for (const Protein& protein : proteins) check.add(protein, path);
        check.finish(path);
      }
      return rt::ShardReader::Next{std::make_unique<ProteinChunk>(masker_, std::move(proteins)),
                                   block.next ? std::optional(block.next->start) : std::nullopt};
    });
  }

 private:
  static constexpr int64_t kWindowBytes = 32 << 20;  // about 100,000 proteins

  std::string column_;
  bool allows_nucleotides_;
  std::vector<tables::Part> parts_;
  tables::RowCounts row_counts_;
  const Masker& masker_;
};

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
        rt::records::streaming_option(),
        rt::records::shuffle_shards_option(),
        rt::records::cache_option(),
    };
  }

  Proteins(const rt::Options& options, const rt::Blueprint& model, rt::Streaming streaming = {})
      : masker_(options, model) {
    const std::vector<rt::files::Path> sources = find_sources(options);
    const auto fasta = std::ranges::find_if_not(sources, tables::is_parquet);
    const rt::records::Candidate data{
        sources,
        fasta != sources.end() ? "only Parquet streams, and " + fasta->string() + " is not" : "",
        /*knows_sizes=*/true, [&] { return std::ssize(tables::parts_of(sources)); }};
    if (should_stream(options, streaming, data)) {
      shards_.emplace(options, sources, tables::parts_of(sources), masker_);
    } else {
      store_ = open_index(options, sources);
    }
  }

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

  const rt::Shards* shards() const { return shards_ ? &*shards_ : nullptr; }
  int64_t size() const { return store_->size(); }
  uint64_t contents_hash() const { return store_->contents_hash(); }
  const std::vector<rt::files::Path>& sample_files() const { return store_->sources(); }
  int64_t length(int64_t index) const { return masker_.length(store_->length(index)); }

  void read(int64_t index, const rt::RandomKey& key, const rt::Sample& sample) const {
    masker_.fill(store_->length(index), std::bind_front(&rt::records::Store::part, &*store_, index),
                 key, sample);
  }

 private:
  Masker masker_;
  std::optional<ProteinShards> shards_;
  std::optional<rt::records::Store> store_;
};

}  // namespace
}  // namespace proteins

RT_DATASET_PLUGIN(proteins::Proteins)
