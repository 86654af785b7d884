// Turns the numbers that the pieces computed into tables and arrays.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "npy/npy.h"
#include "predict/predictor.h"
#include "predict/result_files.h"

namespace esm2 {
namespace {

bool is_ascii(const std::string& text) {
  return std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; });
}

// The result tables start with the id. They end with the residues that were used, if any may be
// cut.
class Table : public CsvFile {
 public:
  Table(const rt::files::Path& path, const Request& request,
        const std::vector<std::string>& columns)
      : CsvFile(path, std::ranges::all_of(request.inputs.proteins, is_ascii, &NamedProtein::id) &&
                          std::ranges::all_of(request.mutations, is_ascii, &Mutation::id) &&
                          std::ranges::all_of(columns, is_ascii)),
        request_(request) {
    *this << "id";
    for (const std::string& column : columns) *this << column;
    if (request.crops) *this << "residues_used";
    end_row();
  }

  void end_row_of(size_t protein) {
    if (request_.crops) *this << request_.used_residues(protein);
    end_row();
  }

 private:
  const Request& request_;
};

std::vector<std::string> prediction_columns(const Task& task) {
  if (task.kind == Task::kSequenceRegression) return task.labels;
  std::vector<std::string> columns{"label"};
  if (!task.is_per_sequence()) columns.insert(columns.begin(), {"position", "residue"});
  for (const std::string& label : task.labels) columns.push_back("probability_" + label);
  return columns;
}

void add_class(CsvFile& table, const Task& task, std::span<const float> logits) {
  const auto best = std::ranges::max_element(logits);
  table << task.labels[best - logits.begin()];
  double total = 0;
  for (const float logit : logits) total += std::exp(double{logit - *best});
  for (const float logit : logits)
    table << static_cast<float>(std::exp(double{logit - *best}) / total);
}

void add_predictions(Table& table, const Task& task, const Request& request, size_t index,
                     const ReadNumbers& read) {
  const NamedProtein& protein = request.inputs.proteins[index];
  for (int64_t row = 0; row < (task.is_per_sequence() ? 1 : request.used_residues(index)); ++row) {
    const std::vector<float> outputs = read(std::ssize(task.labels));
    table << protein.id;
    if (!task.is_per_sequence())
      table << request.first_residue + row << protein.residues.substr(row, 1);
    if (task.kind == Task::kSequenceRegression) {
      for (const float value : outputs) table << value;
    } else {
      add_class(table, task, outputs);
    }
    table.end_row_of(index);
  }
}

void write_proteins(const Esm2& model, const Request& request, const ReadNumbers& read,
                    const rt::files::Path& folder) {
  const std::vector<NamedProtein>& proteins = request.inputs.proteins;
  const int64_t width = model.config.hidden_size;
  int64_t residues = 0;
  for (size_t i = 0; i < proteins.size(); ++i) residues += request.used_residues(i);
  std::optional<Table> predictions, ids;
  std::optional<ResultFile> pooled, by_residue;
  if (request.predictions)
    predictions.emplace(folder / kPredictionsFile, request, prediction_columns(model.objective));
  if (request.embeddings)
    pooled.emplace(folder / kEmbeddingsFile)
        .write(npy::header_of(RT_FLOAT32, {std::ssize(proteins), width}));
  if (request.residue_embeddings)
    by_residue.emplace(folder / kResidueEmbeddingsFile)
        .write(npy::header_of(RT_FLOAT32, {residues, width}));
  std::vector<std::string> columns{"length"};
  if (by_residue) columns.emplace_back("first_row");
  if (pooled || by_residue) ids.emplace(folder / kIdsFile, request, columns);

  int64_t first_row = 0;
  for (size_t i = 0; i < proteins.size(); first_row += request.used_residues(i++)) {
    if (predictions) add_predictions(*predictions, model.objective, request, i, read);
    if (pooled) pooled->write(read(width));
    if (by_residue) by_residue->write(read(request.used_residues(i) * width));
    if (!ids) continue;
    *ids << proteins[i].id << std::ssize(proteins[i].residues);
    if (by_residue) *ids << first_row;
    ids->end_row_of(i);
  }
  if (predictions) predictions->finish();
  if (pooled) pooled->finish();
  if (by_residue) by_residue->finish();
  if (ids) ids->finish();
}

// The softmax's denominator cancels in log p(mutant) - log p(wild type).
void write_scores(const Esm2& model, const Request& request, const ReadNumbers& read,
                  const rt::files::Path& folder) {
  std::vector<std::vector<float>> logits(request.sites.size());
  for (std::vector<float>& of_site : logits) of_site = read(model.head().width());
  Table table(folder / kScoresFile, request, {"mutation", "score"});
  for (const Mutation& mutation : request.mutations) {
    const std::string& residues = request.inputs.proteins[mutation.protein].residues;
    float score = 0;
    for (const auto& [position, letter] : mutation.substitutions) {
      const auto site =
          std::ranges::lower_bound(request.sites, std::pair(mutation.protein, position));
      const std::vector<float>& own = logits[site - request.sites.begin()];
      score += own.at(request.vocabulary.id_of(letter)) -
               own.at(request.vocabulary.id_of(residues[position]));
    }
    table << mutation.id << mutation.name << score;
    table.end_row_of(mutation.protein);
  }
  table.finish();
}

}  // namespace

void write_results(const Esm2& model, const Request& request, const ReadNumbers& read,
                   const rt::files::Path& folder) {
  if (request.needs_whole_proteins()) write_proteins(model, request, read, folder);
  if (!request.mutations.empty()) write_scores(model, request, read, folder);
}

}  // namespace esm2
