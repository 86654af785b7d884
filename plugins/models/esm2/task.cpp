#include "task.h"

#include <algorithm>
#include <array>
#include <sstream>

#include <runtime/kit/files.hpp>

#include "keys/shapes.h"
#include "tables/sheet.h"

namespace esm2 {
namespace {

using keys::Json;
using Names = std::vector<std::string>;

constexpr std::array kTaskNames{"masked_lm", "sequence_classification", "sequence_regression",
                                "token_classification"};
constexpr int64_t kMaxLabels = 1 << 16;

Names numbered_labels(int64_t count) {
  Names names;
  while (std::ssize(names) < count) names.push_back(rt::text("LABEL_", names.size()));
  return names;
}

bool are_numbered(const Names& names) {
  return names == numbered_labels(std::ssize(names));
}

// Returns nothing unless id2label names each number from 0 on.
Names labels_in(const Json& config) {
  if (!config.contains("id2label") || !config["id2label"].is_object()) return {};
  const Json& by_number = config["id2label"];
  Names names;
  for (size_t number = 0; number < by_number.size(); ++number) {
    const Json name = by_number.value(std::to_string(number), Json());
    if (name.is_null()) return {};
    names.push_back(name.is_string() ? name.get<std::string>() : name.dump());
  }
  return names;
}

// Describes the head in some weights. It has no labels if there is none.
struct StoredHead {
  Task::Kind kind = Task::kMaskedLm;
  Names labels{};
};

StoredHead head_in(const std::string& source, const Json& config) {
  const keys::Shapes shapes = keys::stored_shapes(source);
  const auto count_in = [&](const char* name) {
    return shapes.contains(name) && shapes.at(name).size() == 1
               ? std::min(shapes.at(name)[0], kMaxLabels)
               : 0;
  };
  Names labels = labels_in(config);
  int64_t of_sequences = count_in("classifier.out_proj.bias"),
          of_tokens = count_in("classifier.bias");
  // A plan has only the config.
  if (const Json classes = config.value("architectures", Json()); shapes.empty()) {
    const int64_t count = labels.empty() ? 2 : std::ssize(labels);
    of_sequences = classes == Json{"EsmForSequenceClassification"} ? count : 0;
    of_tokens = classes == Json{"EsmForTokenClassification"} ? count : 0;
  }
  if (const int64_t count = std::max(of_sequences, of_tokens); std::ssize(labels) != count)
    labels = numbered_labels(count);
  if (of_sequences == 0)
    return {of_tokens > 0 ? Task::kTokenClassification : Task::kMaskedLm, labels};
  const bool regresses = of_sequences == 1 || config.value("problem_type", Json()) == "regression";
  return {regresses ? Task::kSequenceRegression : Task::kSequenceClassification, labels};
}

// Returns the contents of the adapter's kLabelFile, or an empty object.
Json labels_of_adapter(const rt::Options& options) {
  const auto adapter = options.find<std::string>("adapter_from");
  const rt::files::Path path = adapter ? keys::folder_of(*adapter) / kLabelFile : "";
  return rt::files::is_file(path) ? keys::JsonConfig(options, "adapter_from", path).values()
                                  : Json::object();
}

// Classes are sorted as people would: 2 before 10, and without regard to letter case.
Names labels_of_data(rt::Model& model, const Task& task) {
  Names names;
  std::set<std::string> seen;
  std::istringstream lines{std::string(model.data_property(task.label_kind()))};
  for (std::string name; std::getline(lines, name);) {
    if (seen.insert(name).second) names.push_back(name);
  }
  if (task.kind == Task::kSequenceRegression) return names;
  std::ranges::sort(names, {}, [](const std::string& name) {
    const bool is_number = name.find_first_not_of("0123456789") == std::string::npos;
    return std::tuple(is_number ? name.size() : SIZE_MAX, rt::files::lower_case(name), name);
  });
  return names;
}

void check_labels(const rt::Options& options, const Task& task) {
  const bool regresses = task.kind == Task::kSequenceRegression;
  if (task.labels.size() < (regresses ? 1 : 2) || std::ssize(task.labels) > kMaxLabels) {
    options.refuse(options.has("num_labels") ? "num_labels" : "labels", "got ", task.labels.size(),
                   " for ", task.name(),
                   options.has("labels") || options.has("num_labels") ? "" : " in the data",
                   ", expected ", regresses ? 1 : 2, " to ", kMaxLabels);
  }
  std::set<std::string> seen;
  for (const std::string& name : task.labels) {
    if (name.empty() || !tables::is_line_of_text(name) || !seen.insert(name).second)
      options.refuse("labels", "got ", tables::shown(name),
                     ", expected different names of one line each");
  }
}

}  // namespace

std::vector<rt::Option> Task::options() {
  using rt::Option;
  return {
      Option::string("task",
                     "What the model predicts. Default: masked_lm, or that of the head in from")
          .one_of("masked_lm|sequence_classification|sequence_regression|token_classification"),
      Option::string("labels",
                     "The names of the classes, or of a regression's targets. Default: those of "
                     "the head in from, or else of the data")
          .list()
          .instead_of("num_labels"),
      keys::size("num_labels", "The number of classes or targets, if they need no names")
          .at_most(kMaxLabels)
          .instead_of("labels")};
}

Task::Task(const rt::Options& options, const Json& published, rt::Model& model) {
  const auto source = options.find<std::string>("from");
  const StoredHead stored = source ? head_in(*source, published) : StoredHead();
  if (const auto given = options.find<std::string>("task")) {
    kind = static_cast<Kind>(std::ranges::find(kTaskNames, *given) - kTaskNames.begin());
  } else if (options.get<bool>("strict")) {
    kind = stored.kind;
  }
  if (!has_head()) {
    for (const char* key : {"labels", "num_labels"}) {
      if (options.has(key))
        options.refuse(key, "masked_lm has no labels; set model.task, or remove this key");
    }
    return;
  }

  const bool is_multi_label =
      published.value("problem_type", Json()) == "multi_label_classification";
  if (is_multi_label && kind == stored.kind && !options.has("labels")) {
    options.refuse("from",
                   "its head is for multi_label_classification, which is not supported; set "
                   "model.task and model.labels to train a new head");
  }
  // transformers keeps one kind of head for both tasks of a sequence.
  const bool fits =
      kind == stored.kind ||
      (kind == kSequenceRegression && stored.kind == kSequenceClassification &&
       published.value("problem_type", Json()).is_null() && are_numbered(stored.labels));
  const Names own = fits && !is_multi_label ? stored.labels : Names();
  const Names adapted = labels_in(labels_of_adapter(options));
  const Names& known = adapted.empty() ? own : adapted;
  if (const auto count = options.find<int64_t>("num_labels")) {
    labels = std::ssize(known) == *count ? known : numbered_labels(*count);
  } else if (const auto given = options.find<Names>("labels")) {
    labels = *given;
  } else {
    labels = !known.empty() ? known : labels_of_data(model, *this);
    if (labels.empty()) labels = numbered_labels(kind == kSequenceRegression ? 1 : 2);
  }
  check_labels(options, *this);
  const auto suits = [&](const Names& names) {
    return names == labels || (names.size() == labels.size() && are_numbered(names));
  };
  if (!adapted.empty() && !suits(adapted))
    options.refuse("labels", "the head in model.adapter_from has the labels ", Json(adapted),
                   "; remove this key");
  loads_head = suits(own);
}

const char* Task::name() const {
  return kTaskNames.at(kind);
}

const char* Task::label_kind() const {
  return std::array{"", "classes", "targets", "residue_classes"}.at(kind);
}

Json Task::label_keys() const {
  Json config;
  for (size_t number = 0; number < labels.size(); ++number) {
    config["id2label"][std::to_string(number)] = labels[number];
    config["label2id"][labels[number]] = number;
  }
  if (is_per_sequence())
    config["problem_type"] =
        kind == kSequenceRegression ? "regression" : "single_label_classification";
  return config;
}

void Task::describe(Json& config) const {
  config["architectures"] = {!has_head()         ? "EsmForMaskedLM"
                             : is_per_sequence() ? "EsmForSequenceClassification"
                                                 : "EsmForTokenClassification"};
  if (!has_head()) return;
  for (const char* stale : {"num_labels", "_num_labels", "problem_type"}) config.erase(stale);
  config.update(label_keys());
}

}  // namespace esm2
