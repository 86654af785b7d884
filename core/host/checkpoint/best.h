// Ranks checkpoints by the validation results that are stored in them, as validation.json.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

namespace runtime {

constexpr const char* kValidationFile = "validation.json";

// Both are by the metrics' keys in metrics.jsonl. A mode is "min", "max", or empty if unknown.
using Scores = std::map<std::string, double>;
using Modes = std::map<std::string, std::string>;

// Says which validation result is better.
struct Criterion {
  // Returns a number that is lower for better scores, or nothing if the metric is absent or NaN.
  std::optional<double> cost(const Scores& scores) const;
  bool operator==(const Criterion&) const = default;

  std::string key = "val_loss", mode = "min";
};

// Returns the key of a metric that may be named without its prefix, such as "accuracy". An error
// starts with `where`.
std::string key_of_metric(const std::string& name, const Modes& modes, const std::string& where);

struct ValidationRecord {
  Scores scores;
  Criterion criterion{};
  Modes modes{{"val_loss", "min"}};
  std::optional<int64_t> best_step{};  // of the run so far, whether or not that step was saved
};

void write_validation(const fs::path& checkpoint, const ValidationRecord& record);
std::optional<ValidationRecord> read_validation(const fs::path& checkpoint);

// Returns the validated checkpoints, best first. Among equals, the older one comes first.
std::vector<fs::path> rank_checkpoints(const std::vector<fs::path>& oldest_first,
                                       const Criterion& criterion);
// Chooses by `metric`, or else by the run's own criterion, and logs the choice.
fs::path best_checkpoint(const std::vector<fs::path>& oldest_first,
                         const std::optional<std::string>& metric = std::nullopt);

}  // namespace runtime
