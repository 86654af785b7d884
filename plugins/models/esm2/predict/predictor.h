// Implements `runtime predict`. Each piece writes its numbers to a file of its own, and results.cpp
// joins those in the order of the input.
#pragma once

#include <runtime/kit/files.hpp>

#include "esm2.h"
#include "predict/inputs.h"

namespace esm2 {

constexpr const char *kPredictionsFile = "predictions.csv", *kScoresFile = "scores.csv",
                     *kIdsFile = "ids.csv", *kEmbeddingsFile = "embeddings.npy",
                     *kResidueEmbeddingsFile = "residue_embeddings.npy";

// Says what to compute, and for which inputs.
struct Request {
  Request(const Esm2& model, const rt::Options& options);

  // Returns how many of the protein's residues the model reads.
  int64_t used_residues(size_t protein) const {
    return std::min(std::ssize(inputs.proteins[protein].residues), max_residues);
  }
  bool needs_whole_proteins() const { return predictions || embeddings || residue_embeddings; }

  proteins::Vocabulary vocabulary;
  Inputs inputs;
  bool predictions = false, embeddings = false, residue_embeddings = false;
  bool pools_mean, crops;
  int64_t max_residues, first_residue;
  std::vector<Mutation> mutations;
  std::vector<std::pair<size_t, int64_t>> sites;  // each mutated protein and position, sorted
};

// Reads the numbers that the pieces wrote. For each protein, those are the head's outputs, the
// embedding and the residues' embeddings, as far as they are asked for. Each site's logits follow.
using ReadNumbers = std::function<std::vector<float>(int64_t count)>;
void write_results(const Esm2& model, const Request& request, const ReadNumbers& read,
                   const rt::files::Path& folder);

class Predictor {
 public:
  static std::vector<rt::Option> options();
  Predictor(const Esm2& model, const rt::Options& options, const rt::Task& task);

  int64_t piece_count() const {
    return (batch_count() + batches_per_piece_ - 1) / batches_per_piece_;
  }
  void begin() const;
  void run(int64_t piece) const;
  void finish() const;

 private:
  // One sequence for the model: a whole protein, or one with a masked site.
  struct Item {
    size_t protein;
    std::optional<int64_t> site;
  };

  int64_t batch_count() const { return std::ssize(batch_starts_) - 1; }
  rt::files::Path path_of(int64_t piece) const;
  std::vector<const char*> result_names() const;
  void fill(const Item& item, const rt::Sample& sample) const;
  // Appends the numbers of the items from `first` to `end`.
  void compute(int64_t first, int64_t end, std::vector<float>& numbers) const;
  bool wants_residues(const Item& item) const;

  const Esm2& model_;
  rt::Task task_;
  Request request_;
  std::vector<Item> items_;
  std::vector<int64_t> batch_starts_;  // followed by the number of items
  int64_t batches_per_piece_ = 1;
};

}  // namespace esm2
