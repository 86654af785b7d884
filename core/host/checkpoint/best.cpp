#include "checkpoint/best.h"

#include <spdlog/spdlog.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <ranges>

#include "base/error.h"
#include "checkpoint/folders.h"
#include "formats/bounds.h"
#include "remote/files.h"

namespace runtime {
namespace {

using nlohmann::json;

constexpr size_t kMaxRecordBytes = 1 << 24;

}  // namespace

std::optional<double> Criterion::cost(const Scores& scores) const {
  const auto score = scores.find(key);
  if (score == scores.end() || !std::isfinite(score->second)) return std::nullopt;
  return mode == "max" ? -score->second : score->second;
}

std::string key_of_metric(const std::string& name, const Modes& modes, const std::string& where) {
  for (const char* prefix : {"", "val_", "val_model/"}) {
    if (modes.contains(prefix + name)) return prefix + name;
  }
  refuse("{}: got \"{}\", expected a metric that validation reports: {}", where, name,
         fmt::join(std::views::keys(modes), ", "));
}

void write_validation(const fs::path& checkpoint, const ValidationRecord& record) {
  json stored(record.scores);
  stored["modes"] = record.modes;
  stored["best"] = {{"metric", record.criterion.key}, {"mode", record.criterion.mode}};
  if (record.best_step) stored["best"]["step"] = *record.best_step;
  remote::write_file(checkpoint / kValidationFile, stored.dump() + '\n');
}

std::optional<ValidationRecord> read_validation(const fs::path& checkpoint) {
  const fs::path path = checkpoint / kValidationFile;
  if (!remote::is_file(path)) return std::nullopt;
  const std::string text = remote::read_file(path, kMaxRecordBytes);
  try {
    check_nesting(text, path);
    const json stored = json::parse(text), best = stored.value("best", json::object());
    ValidationRecord record;
    for (const auto& [key, value] : stored.items()) {
      if (value.is_number()) record.scores[key] = value;
    }
    record.modes = stored.value("modes", record.modes);
    record.criterion = {best.value("metric", record.criterion.key),
                        best.value("mode", record.criterion.mode)};
    if (best.contains("step")) record.best_step = best["step"].get<int64_t>();
    return record;
  } catch (const std::exception& error) {
    spdlog::warn("{} is damaged, so that checkpoint cannot be the best: {:.200}", path.string(),
                 error.what());
    return std::nullopt;
  }
}

std::vector<fs::path> rank_checkpoints(const std::vector<fs::path>& oldest_first,
                                       const Criterion& criterion) {
  std::multimap<double, fs::path> by_cost;
  for (const fs::path& checkpoint : oldest_first) {
    const std::optional<ValidationRecord> record = read_validation(checkpoint);
    if (const auto cost = record ? criterion.cost(record->scores) : std::nullopt)
      by_cost.emplace(*cost, checkpoint);
  }
  const auto ranked = std::views::values(by_cost);
  return {ranked.begin(), ranked.end()};
}

fs::path best_checkpoint(const std::vector<fs::path>& oldest_first,
                         const std::optional<std::string>& metric) {
  std::optional<ValidationRecord> newest;
  for (auto checkpoint = oldest_first.rbegin(); !newest && checkpoint != oldest_first.rend();)
    newest = read_validation(*checkpoint++);
  if (!newest) {
    refuse(
        "--best: none of the run's {} checkpoints was validated; train with validation data, or "
        "remove --best",
        oldest_first.size());
  }
  Criterion criterion = newest->criterion;
  if (const std::string key =
          metric ? key_of_metric(*metric, newest->modes, "--metric") : criterion.key;
      key != criterion.key)
    criterion = {key, newest->modes.at(key)};
  if (criterion.mode.empty())
    refuse("--metric: the model does not say which way {} improves; name the checkpoint",
           criterion.key);
  const std::vector<fs::path> ranked = rank_checkpoints(oldest_first, criterion);
  if (ranked.empty())
    refuse("--best: no checkpoint has a finite {}; name a checkpoint", criterion.key);
  const fs::path& best = ranked.front();
  spdlog::info("the best checkpoint is {}, with {} {:.4f}", best.string(), criterion.key,
               read_validation(best).value().scores.at(criterion.key));
  if (const auto step = newest->best_step;
      step && criterion == newest->criterion && step_folder(best.parent_path(), *step) != best) {
    spdlog::warn("step {} was better, but has no checkpoint; checkpoint.keep_best=1 keeps one",
                 *step);
  }
  return best;
}

}  // namespace runtime
