#pragma once

#include <runtime/dataset.hpp>
#include <runtime/kit/records.hpp>

#include "labels.h"
#include "protein_files/vocabulary.h"

namespace proteins {

// Returns the kind of labels that a property's name or the model's "labels.kind" stands for.
std::optional<LabelKind> label_kind(std::string_view name);
std::vector<rt::files::Path> find_tables(const rt::Options& options);

// Returns where a crop starts that leaves out `spare` residues.
inline int64_t crop_start(int64_t spare, const rt::RandomKey& key) {
  return static_cast<int64_t>(key.uniform("crop", 1)[0] * static_cast<double>(spare + 1));
}

// Gives proteins with their labels from tables, for a model with a head.
class LabelledProteins {
 public:
  LabelledProteins(const rt::Options& options, const rt::Blueprint& model, LabelKind kind);
  static void stand_in(const rt::Options& options, const rt::Blueprint& model, LabelKind kind,
                       const rt::Sample& sample);

  const rt::records::Store& store() const { return store_; }
  int64_t length(int64_t index) const;
  void read(int64_t index, const rt::RandomKey& key, const rt::Sample& sample) const;

 private:
  rt::records::Store open_store(const rt::Options& options) const;
  void index(const rt::Options& options, const std::vector<rt::files::Path>& sources,
             const rt::records::Store::Add& add) const;
  // Returns the number of residues in a record of that size.
  int64_t residues_in(int64_t bytes) const;

  Vocabulary vocabulary_;
  LabelKind kind_;
  std::vector<std::string> names_;
  int64_t max_residues_;
  bool crops_, random_crop_, may_skip_;
  // A record is a mark, the residues, and the labels as floats. Or it is another mark and an error.
  rt::records::Store store_;
};

}  // namespace proteins
