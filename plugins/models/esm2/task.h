// Decides what the model predicts, and the names of its labels.
#pragma once

#include <runtime/model.hpp>

#include "keys/keys.h"

namespace esm2 {

struct Task {
  enum Kind : uint8_t {
    kMaskedLm,
    kSequenceClassification,
    kSequenceRegression,
    kTokenClassification
  };

  static std::vector<rt::Option> options();
  // `published` is the source's config.json. The model is asked what its data says.
  Task(const rt::Options& options, const keys::Json& published, rt::Model& model);

  const char* name() const;
  bool has_head() const { return kind != kMaskedLm; }
  bool is_per_sequence() const {
    return kind == kSequenceClassification || kind == kSequenceRegression;
  }
  // Returns what the datasets call these labels, as a data property and in "labels.kind".
  const char* label_kind() const;
  // Returns transformers' id2label, label2id and problem_type.
  keys::Json label_keys() const;
  // Sets those and the architecture in an exported config.json.
  void describe(keys::Json& config) const;

  Kind kind = kMaskedLm;
  std::vector<std::string> labels;  // the classes, or the targets of a regression
  bool loads_head = false;          // model.from has a head for this task and these labels.
};

// An export of adapters has no config.json, so this file holds Task::label_keys().
constexpr const char* kLabelFile = "labels.json";

}  // namespace esm2
