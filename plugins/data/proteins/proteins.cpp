#include <algorithm>
#include <cmath>

#include <runtime/dataset.hpp>
#include <runtime/kit/records/streaming.hpp>

#include "index.h"
#include "labelled.h"
#include "protein_files/readers.h"

namespace proteins {
namespace {

// Crops and masks a protein.
class Masker {
 public:
  // `part` returns some of the protein's residues.
  using Part = std::function<std::string(int64_t first, int64_t count)>;

  Masker(const rt::Options& options, const rt::Blueprint& model)
      : vocabulary_(model.property("vocabulary").value_or(""), options, "plugin"),
        max_residues_(options.get<int64_t>("max_length") - kEndTokens),
        random_crop_(options.get<bool>("random_crop")),
        refuses_long_(options.find<std::string>("long_proteins") == "refuse"),
        mask_probability_(options.get<double>("mask_probability")) {}

  int64_t length(int64_t residues) const { return std::min(residues, max_residues_) + kEndTokens; }

  void fill(int64_t residues, const Part& part, const rt::RandomKey& key,
            const rt::Sample& sample) const {
    const int64_t kept = std::min(residues, max_residues_);
    if (refuses_long_ && kept < residues)
      rt::refuse(
          too_long(part(0, std::min<int64_t>(kept, 20)) + "...", residues, max_residues_, "data"));
    const int64_t first = random_crop_ ? crop_start(residues - kept, key) : 0;
    std::vector<int64_t> ids = vocabulary_.encode(part(first, kept));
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
  bool random_crop_, refuses_long_;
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
  static constexpr const char* summary =
      "Protein sequences, masked or with labels, from FASTA, CSV, TSV or Parquet";

  static std::vector<rt::Option> options() {
    using rt::Option;
    return {
        rt::files::path_option(),
        column_option(),
        Option::string("label_column",
                       "For model.task: a table's column of labels, or one for each target of a "
                       "regression. Default: label, labels or target")
            .list(),
        Option::string("unlabelled", "The labels that mark a residue as having no class")
            .list()
            .defaults_to("['-100']"),
        Option::integer("max_length", "The maximum tokens per sample, including <cls> and <eos>")
            .defaults_to("1024")
            .at_least(kEndTokens + 1),
        Option::string("long_proteins",
                       "What to do with a protein beyond max_length. Default: crop for masked_lm "
                       "and with random_crop, and otherwise refuse")
            .one_of("refuse|crop"),
        Option::boolean("random_crop",
                        "Crop a long protein at a random offset, instead of keeping its start")
            .defaults_to("false"),
        Option::real("mask_probability",
                     "The probability that a residue is selected for prediction")
            .defaults_to("0.15")
            .above(0)
            .at_most(1),
        nucleotides_option(),
        rt::records::streaming_option(),
        rt::records::shuffle_shards_option(),
        rt::records::cache_option(),
    };
  }

  Proteins(const rt::Options& options, const rt::Blueprint& model, rt::Streaming streaming = {})
      : masker_(options, model) {
    if (const std::optional<LabelKind> kind = kind_for(model)) {
      // This refuses data.streaming=true.
      rt::records::should_stream(options, streaming,
                                 {{}, "tables with labels do not stream", true, [] { return 0; }});
      labelled_.emplace(options, model, *kind);
      return;
    }
    if (options.has("label_column"))
      options.refuse(
          "label_column",
          "masked language modelling uses no labels; set model.task, or remove this key");
    const std::vector<rt::files::Path> sources = find_sources(options, /*are_tables=*/false);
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

  static std::string property(const rt::Options& options, const std::string& name) {
    const std::optional<LabelKind> kind = label_kind(name);
    if (!kind) return "";
    return label_names_in(
        options,
        kind == LabelKind::kNumbers ? std::vector<rt::files::Path>() : find_tables(options), *kind);
  }

  static void stand_in(const rt::Options& options, const rt::Blueprint& model,
                       const rt::Sample& sample) {
    if (const std::optional<LabelKind> kind = kind_for(model))
      return LabelledProteins::stand_in(options, model, *kind, sample);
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
  int64_t size() const { return store().size(); }
  uint64_t contents_hash() const { return store().contents_hash(); }
  const std::vector<rt::files::Path>& sample_files() const { return store().sources(); }
  int64_t length(int64_t index) const {
    return labelled_ ? labelled_->length(index) : masker_.length(store_->length(index));
  }

  void read(int64_t index, const rt::RandomKey& key, const rt::Sample& sample) const {
    if (labelled_) return labelled_->read(index, key, sample);
    masker_.fill(store_->length(index), std::bind_front(&rt::records::Store::part, &*store_, index),
                 key, sample);
  }

 private:
  static std::optional<LabelKind> kind_for(const rt::Blueprint& model) {
    return label_kind(model.property("labels.kind").value_or(""));
  }
  const rt::records::Store& store() const { return labelled_ ? labelled_->store() : *store_; }

  Masker masker_;
  std::optional<LabelledProteins> labelled_;
  std::optional<ProteinShards> shards_;
  std::optional<rt::records::Store> store_;
};

}  // namespace
}  // namespace proteins

RT_DATASET_PLUGIN(proteins::Proteins)
