#include "labelled.h"

#include <cstring>
#include <sstream>

#include <runtime/kit/records/skip_budget.hpp>

#include "protein_files/readers.h"

namespace proteins {
namespace {

constexpr int kLabelledFormat = 1;
constexpr char kValid = 'v', kDamaged = 'd';

std::vector<std::string> label_names_of(const rt::Blueprint& model) {
  std::vector<std::string> names;
  std::istringstream lines(model.property("labels.names").value_or(""));
  for (std::string name; std::getline(lines, name);) names.push_back(name);
  return names;
}

}  // namespace

std::optional<LabelKind> label_kind(std::string_view name) {
  if (name == "classes") return LabelKind::kClass;
  if (name == "targets") return LabelKind::kNumbers;
  return name == "residue_classes" ? std::optional(LabelKind::kResidueClasses) : std::nullopt;
}

std::vector<rt::files::Path> find_tables(const rt::Options& options) {
  const std::vector<rt::files::Path> sources = find_sources(options, /*are_tables=*/true);
  for (const rt::files::Path& path : sources) {
    if (is_fasta(path))
      options.refuse(
          "path", path.string(),
          " is FASTA, which has no labels for model.task; name a CSV, TSV or Parquet table");
  }
  return sources;
}

LabelledProteins::LabelledProteins(const rt::Options& options, const rt::Blueprint& model,
                                   LabelKind kind)
    : vocabulary_(model.property("vocabulary").value_or(""), options, "plugin"),
      kind_(kind),
      names_(label_names_of(model)),
      max_residues_(options.get<int64_t>("max_length") - kEndTokens),
      crops_(options.find<std::string>("long_proteins")
                 .value_or(options.get<bool>("random_crop") ? "crop" : "") == "crop"),
      random_crop_(options.get<bool>("random_crop")),
      may_skip_(options.get<int64_t>("max_skipped") > 0),
      store_(open_store(options)) {}

rt::records::Store LabelledProteins::open_store(const rt::Options& options) const {
  const std::vector<tables::Choice> columns = labelled_columns(options, kind_);
  if (kind_ == LabelKind::kNumbers && columns.size() - 1 != names_.size()) {
    options.refuse("label_column", "got ", columns.size() - 1, " columns, but the model has ",
                   names_.size(), " targets; name a column for each, or set model.labels");
  }
  nlohmann::json settings{kLabelledFormat,
                          kind_,
                          names_,
                          crops_ ? 0 : max_residues_,
                          options.get<std::vector<std::string>>("unlabelled"),
                          options.get<bool>("allow_nucleotides"),
                          options.get<int64_t>("max_skipped")};
  for (const tables::Choice& column : columns) settings.push_back(column.names);
  const std::vector<rt::files::Path> sources = find_tables(options);
  return {options, "labelled-proteins",
          settings.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace), sources,
          [&](const rt::records::Store::Add& add) { index(options, sources, add); }};
}

void LabelledProteins::index(const rt::Options& options,
                             const std::vector<rt::files::Path>& sources,
                             const rt::records::Store::Add& add) const {
  rt::records::SkipBudget skips(options);
  const bool allows_nucleotides = options.get<bool>("allow_nucleotides");
  for (size_t file = 0; file < sources.size(); ++file) {
    tables::Sheet sheet(sources[file], labelled_columns(options, kind_));
    LabelReader reader(kind_, names_, options.get<std::vector<std::string>>("unlabelled"));
    NucleotideCheck check;
    while (sheet.next()) {
      add.progress(file, sheet.fraction_read());
      Protein protein = protein_in(sheet);
      protein.looks_like_nucleotides &= !allows_nucleotides;
      check.add(protein, sources[file]);
      const int64_t residues = std::ssize(protein.residues);
      if (residues > max_residues_ && !crops_ && protein.damage.empty())
        rt::refuse(too_long(sheet.where(), residues, max_residues_, "data"));
      std::vector<float> labels;
      try {
        if (protein.damage.empty()) labels = reader.read(sheet, residues);
      } catch (const rt::Error& error) {
        protein.damage = error.what();
      }
      if (protein.damage.empty()) {
        skips.count_valid();
        add(kValid + protein.residues +
            std::string(reinterpret_cast<const char*>(labels.data()),
                        labels.size() * sizeof(float)));
      } else {
        skips.count_damaged(protein.damage);
        add(kDamaged + protein.damage, "damaged");
      }
    }
    if (check.records() == 0) rt::refuse(sources[file].string(), ": it has a header, but no rows");
    skips.end_file();
    reader.finish(sheet);
    check.finish(sources[file]);
  }
}

void LabelledProteins::stand_in(const rt::Options& options, const rt::Blueprint& model,
                                LabelKind kind, const rt::Sample& sample) {
  const auto length = options.get<int64_t>("max_length");
  sample.set_zeros("input_ids", {length});
  sample.set_zeros(
      "labels",
      {kind == LabelKind::kResidueClasses ? length : model.field("labels")->dimensions[0].size});
}

int64_t LabelledProteins::residues_in(int64_t bytes) const {
  constexpr int64_t kLabelBytes = sizeof(float);
  if (kind_ == LabelKind::kResidueClasses) return (bytes - 1) / (1 + kLabelBytes);
  return bytes - 1 - kLabelBytes * (kind_ == LabelKind::kNumbers ? std::ssize(names_) : 1);
}

int64_t LabelledProteins::length(int64_t index) const {
  // The length of a damaged record's message names a path, and so must not shape the batches.
  if (may_skip_ && store_.part(index, 0, 1)[0] == kDamaged) return kEndTokens;
  return std::min(residues_in(store_.length(index)), max_residues_) + kEndTokens;
}

void LabelledProteins::read(int64_t index, const rt::RandomKey& key,
                            const rt::Sample& sample) const {
  const std::string record = store_.record(index);
  if (record[0] == kDamaged) throw rt::Error(RT_DAMAGED_SAMPLE, record.substr(1));
  const int64_t residues = residues_in(std::ssize(record)),
                kept = std::min(residues, max_residues_);
  const int64_t first = random_crop_ ? crop_start(residues - kept, key) : 0;
  sample.set("input_ids", vocabulary_.encode(std::string_view(record).substr(1 + first, kept)));
  std::vector<float> labels((record.size() - 1 - residues) / sizeof(float));
  std::memcpy(labels.data(), &record[1 + residues], labels.size() * sizeof(float));
  if (kind_ == LabelKind::kNumbers) return sample.set("labels", labels);
  if (kind_ == LabelKind::kClass)
    return sample.set("labels", std::vector{static_cast<int64_t>(labels[0])});
  std::vector<int64_t> classes(kept + kEndTokens, RT_IGNORED_LABEL);
  for (int64_t i = 0; i < kept; ++i) classes[1 + i] = static_cast<int64_t>(labels[first + i]);
  sample.set("labels", classes);
}

}  // namespace proteins
