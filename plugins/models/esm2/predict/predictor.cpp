#include "predict/predictor.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "predict/result_files.h"
#include "protein_files/readers.h"
#include "results/results.h"

namespace esm2 {
namespace {

constexpr int64_t kMaxPieces = 1024;

std::vector<std::string> outputs_of(const Esm2& model, const rt::Options& options,
                                    const Inputs& inputs) {
  const bool lists_mutations = options.has("mutations") || options.has("mutations_path");
  const bool has_head = model.objective.has_head();
  const auto outputs = options.find<std::vector<std::string>>("outputs").value_or(
      std::vector<std::string>{lists_mutations || (inputs.has_mutations && !has_head) ? "scores"
                               : has_head ? "predictions"
                                          : "embeddings"});
  const auto has = [&](const char* name) { return std::ranges::count(outputs, name) > 0; };
  if (outputs.empty()) options.refuse("outputs", "got an empty list, expected at least one output");
  if (has("predictions") && !has_head)
    options.refuse("outputs",
                   "predictions need a model with a head; fine-tune one with model.task");
  if (has("scores") && has_head) {
    options.refuse("outputs", "scores of mutations need a masked_lm model, but this one is for ",
                   model.objective.name(), "; name the pretrained model in model.from");
  }
  if (lists_mutations && !has("scores"))
    options.refuse("outputs", "it lacks \"scores\", so the mutations would go unused; add that");
  return outputs;
}

}  // namespace

Request::Request(const Esm2& model, const rt::Options& options)
    : vocabulary(model.config.vocabulary(), options, "path"),
      inputs(read_inputs(options)),
      pools_mean(options.get<std::string>("pooling") == "mean"),
      crops(options.get<std::string>("long_proteins") == "crop"),
      max_residues(options.get<int64_t>("max_length") - proteins::kEndTokens),
      first_residue(options.get<int64_t>("first_residue")) {
  for (const std::string& output : outputs_of(model, options, inputs)) {
    predictions |= output == "predictions";
    embeddings |= output == "embeddings";
    residue_embeddings |= output == "residue_embeddings";
    if (output == "scores") mutations = read_mutations(options, inputs, vocabulary);
  }
  for (const Mutation& mutation : mutations) {
    for (const Substitution& substitution : mutation.substitutions)
      sites.emplace_back(mutation.protein, substitution.position);
  }
  std::ranges::sort(sites);
  sites.erase(std::ranges::unique(sites).begin(), sites.end());
}

std::vector<rt::Option> Predictor::options() {
  using rt::Option;
  return {
      Option::path("path", "The proteins: FASTA, CSV, TSV or Parquet files, folders or globs")
          .list()
          .required(),
      Option::string(
          "outputs",
          "What to write. Default: scores if there are mutations, else predictions if the "
          "model has a head, else embeddings")
          .list()
          .one_of("predictions|embeddings|residue_embeddings|scores"),
      proteins::column_option(),
      Option::string(
          "id_column",
          "A table's column of ids. Default: id, name, entry, accession, protein or protein_id"),
      Option::string("pooling",
                     "A protein's embedding is the mean over its residues, or that of <cls>")
          .defaults_to("'mean'")
          .one_of("mean|cls"),
      Option::string("mutations",
                     "Mutations to score in each protein, such as A24G or A24G:L30P. all is every "
                     "single substitution")
          .list()
          .instead_of("mutations_path"),
      Option::path("mutations_path",
                   "Tables of mutations, with the proteins' ids if there are several")
          .list()
          .instead_of("mutations"),
      Option::string("mutation_column",
                     "A table's column of mutations. Default: mutation, mutations or mutant"),
      Option::integer("first_residue",
                      "The number of a sequence's first residue, in mutations and in results")
          .defaults_to("1")
          .at_least(-1e9)
          .at_most(1e9),
      Option::integer("max_length", "The maximum tokens per protein, including <cls> and <eos>")
          .defaults_to("1024")
          .at_least(proteins::kEndTokens + 1),
      Option::string("long_proteins",
                     "What to do with a protein beyond max_length. crop keeps its start, or the "
                     "residues around a mutation")
          .defaults_to("'refuse'")
          .one_of("refuse|crop"),
      Option::integer("batch_tokens", "The tokens that a rank runs at a time")
          .defaults_to("8192")
          .at_least(1),
      proteins::nucleotides_option(),
  };
}

Predictor::Predictor(const Esm2& model, const rt::Options& options, const rt::Task& task)
    : model_(model), task_(task), request_(model, options) {
  const std::vector<NamedProtein>& proteins = request_.inputs.proteins;
  for (size_t i = 0; request_.needs_whole_proteins() && i < proteins.size(); ++i)
    items_.push_back({i, std::nullopt});
  for (const auto& [protein, position] : request_.sites) items_.push_back({protein, position});

  const auto batch_tokens = options.get<int64_t>("batch_tokens");
  std::set<size_t> cropped;
  int64_t room = 0;
  for (int64_t i = 0; i < std::ssize(items_); ++i) {
    const NamedProtein& protein = proteins[items_[i].protein];
    const int64_t residues = std::ssize(protein.residues),
                  tokens = request_.used_residues(items_[i].protein) + proteins::kEndTokens;
    if (residues > request_.max_residues) {
      if (!request_.crops)
        rt::refuse(proteins::too_long(protein.where, residues, request_.max_residues, "predict"));
      cropped.insert(items_[i].protein);
    }
    room -= tokens;
    if (room >= 0) continue;
    batch_starts_.push_back(i);
    room = batch_tokens - tokens;
  }
  batch_starts_.push_back(std::ssize(items_));
  batches_per_piece_ = (batch_count() + kMaxPieces - 1) / kMaxPieces;
  if (!cropped.empty()) {
    rt::warn("cropping ", cropped.size(), " of the ", proteins.size(), " proteins to ",
             request_.max_residues, " residues; the results have a column residues_used");
  }
  task.load(0, model.unit_count());
}

rt::files::Path Predictor::path_of(int64_t piece) const {
  return task_.folder() / rt::text("piece-", rt::files::padded(piece, 4), ".partial");
}

std::vector<const char*> Predictor::result_names() const {
  std::vector<const char*> names;
  if (request_.predictions) names.push_back(kPredictionsFile);
  if (request_.embeddings) names.push_back(kEmbeddingsFile);
  if (request_.residue_embeddings) names.push_back(kResidueEmbeddingsFile);
  if (request_.embeddings || request_.residue_embeddings) names.push_back(kIdsFile);
  if (!request_.mutations.empty()) names.push_back(kScoresFile);
  return names;
}

void Predictor::begin() const {
  std::vector<rt::files::Path> planned;
  for (const char* name : result_names())
    planned.insert(planned.end(),
                   {task_.folder() / name, ResultFile::partial(task_.folder() / name)});
  for (int64_t piece = 0; piece < piece_count(); ++piece) planned.push_back(path_of(piece));
  results::Manifest(task_.folder(), Esm2::name, "predict").begin(planned);
}

// Otherwise only one row of the item leaves the last block: its site, or <cls>.
bool Predictor::wants_residues(const Item& item) const {
  return !item.site &&
         (request_.residue_embeddings || (request_.embeddings && request_.pools_mean) ||
          (request_.predictions && !model_.objective.is_per_sequence()));
}

void Predictor::fill(const Item& item, const rt::Sample& sample) const {
  const std::string_view residues = request_.inputs.proteins[item.protein].residues;
  const int64_t used = request_.used_residues(item.protein);
  const int64_t first =
      std::clamp<int64_t>(item.site.value_or(0) - used / 2, 0, std::ssize(residues) - used);
  std::vector<int64_t> ids = request_.vocabulary.encode(residues.substr(first, used));
  std::vector<int64_t> wanted(ids.size(), wants_residues(item) ? 1 : 0);
  const int64_t row = item.site ? 1 + *item.site - first : 0;
  wanted[row] = 1;
  if (item.site) ids[row] = request_.vocabulary.mask;
  sample.set("input_ids", ids);
  sample.set("wanted", wanted);
}

void Predictor::compute(int64_t first, int64_t end, std::vector<float>& numbers) const {
  const rt::Batch batch =
      task_.batch(first, end - first, 0,
                  [&](int64_t item, const rt::Sample& sample) { fill(items_[item], sample); });
  const int32_t last_unit = model_.unit_count() - 1;
  batch.run_units(0, last_unit);
  rt::Tensor states, outputs;
  batch.run(last_unit, [&](const rt::Pass& pass) {
    const rt::Tensor x = model_.hidden_states(pass);
    if (request_.embeddings || request_.residue_embeddings)
      states = rt::to(x, RT_FLOAT32).in_main_memory();
    if (request_.predictions || items_[end - 1].site)
      outputs = model_.head().outputs(model_.scored_tokens(pass), x).in_main_memory();
  });
  const auto rows_of = [](const rt::Tensor& tensor, int64_t row, int64_t count) {
    return rt::elements<float>(tensor.array())
        .subspan(row * tensor.size(1), count * tensor.size(1));
  };
  const auto append = [&](std::span<const float> values) {
    numbers.insert(numbers.end(), values.begin(), values.end());
  };
  const int64_t width = model_.config.hidden_size;
  for (int64_t row = 0; const Item& item : std::span(items_).subspan(first, end - first)) {
    const int64_t residues = request_.used_residues(item.protein), start = row;
    row += wants_residues(item) ? residues + proteins::kEndTokens : 1;
    if (item.site || (request_.predictions && model_.objective.is_per_sequence())) {
      append(rows_of(outputs, start, 1));
    } else if (request_.predictions) {
      append(rows_of(outputs, start + 1, residues));
    }
    if (item.site) continue;
    if (request_.embeddings) {
      const int64_t count = request_.pools_mean ? residues : 1;
      const std::span pooled = rows_of(states, start + (request_.pools_mean ? 1 : 0), count);
      std::vector<double> sums(width);
      for (int64_t offset = 0; offset < count * width; offset += width)
        std::ranges::transform(sums, pooled.subspan(offset, width), sums.begin(), std::plus());
      for (const double sum : sums)
        numbers.push_back(static_cast<float>(sum / static_cast<double>(count)));
    }
    if (request_.residue_embeddings) append(rows_of(states, start + 1, residues));
  }
}

void Predictor::run(int64_t piece) const {
  std::ofstream file(path_of(piece), std::ios::binary);
  for (int64_t batch = piece * batches_per_piece_;
       batch < std::min(batch_count(), (piece + 1) * batches_per_piece_); ++batch) {
    std::vector<float> numbers;
    compute(batch_starts_[batch], batch_starts_[batch + 1], numbers);
    if (!std::ranges::all_of(numbers, [](float number) { return std::isfinite(number); }))
      rt::fail(
          "the results are not finite; check the weights, or set precision.compute to bf16 or "
          "fp32");
    file.write(reinterpret_cast<const char*>(numbers.data()),
               static_cast<int64_t>(numbers.size() * sizeof(float)));
  }
  file.close();
  if (!file) rt::fail(path_of(piece).string(), ": cannot write it: ", std::strerror(errno));
}

void Predictor::finish() const {
  std::ifstream file;
  int64_t piece = -1;
  const auto read = [&](int64_t count) {
    if (piece < 0 || file.peek() == EOF) {
      if (piece >= 0) remove(path_of(piece));
      file = std::ifstream(path_of(++piece), std::ios::binary);
    }
    std::vector<float> numbers(count);
    if (!file.read(reinterpret_cast<char*>(numbers.data()),
                   static_cast<int64_t>(count * sizeof(float))))
      rt::fail(path_of(piece).string(),
               " is missing or too short; --out must be a folder that all nodes share");
    return numbers;
  };
  write_results(model_, request_, read, task_.folder());
  remove(path_of(piece));
  results::Manifest(task_.folder(), Esm2::name, "predict").finish();
  for (const char* name : result_names()) rt::log("wrote ", (task_.folder() / name).string());
}

}  // namespace esm2
