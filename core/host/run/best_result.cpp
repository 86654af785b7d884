#include "run/best_result.h"

#include <spdlog/spdlog.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/escape.h"
#include "checkpoint/folders.h"
#include "telemetry/reporter.h"

namespace runtime {
namespace {

Modes modes_of(const Blueprint& model) {
  Modes modes{{"val_loss", "min"}};
  for (const rt_term& term : model.terms) {
    modes["val_loss/" + to_utf8(term.name)] = "min";
    if ((term.flags & RT_TERM_CROSS_ENTROPY) != 0) modes["val_perplexity"] = "min";
  }
  const auto add = [&](const auto& metric) {
    modes["val_model/" + to_utf8(metric.name)] =
        (metric.flags & RT_METRIC_HIGHER_IS_BETTER) != 0  ? "max"
        : (metric.flags & RT_METRIC_LOWER_IS_BETTER) != 0 ? "min"
                                                          : "";
  };
  std::ranges::for_each(model.metrics, add);
  std::ranges::for_each(model.row_metrics, add);
  return modes;
}

// Returns the step and the scores, if this line of metrics.jsonl reports a validation.
std::optional<std::pair<int64_t, Scores>> validation_in(const std::string& text) {
  if (text.find("\"val_loss\"") == std::string::npos) return std::nullopt;
  const auto line = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!line.contains("step") || !line["step"].is_number_integer()) return std::nullopt;
  Scores scores;
  for (const auto& [key, value] : line.items()) {
    if (key != "step" && value.is_number()) scores[key] = value;
  }
  return std::pair(line["step"].get<int64_t>(), scores);
}

}  // namespace

BestResult::BestResult(const HostConfig& config, const Blueprint& model)
    : config_(config), record_{.modes = modes_of(model)} {
  const CheckpointSettings& settings = config.checkpoint;
  auto& [key, mode] = record_.criterion;
  key = key_of_metric(settings.best_metric.value_or(key), record_.modes,
                      settings.locate("best_metric"));
  mode = settings.best_mode == "auto" ? record_.modes.at(key) : settings.best_mode;
  if (mode.empty())
    settings.refuse("best_mode",
                    "the model does not say which way {} improves; set it to min or max", key);
}

void BestResult::read_earlier(const fs::path& metrics_file) {
  std::ifstream file(metrics_file, std::ios::binary);
  for (std::string text; std::getline(file, text);) {
    if (auto result = validation_in(text)) add(result->first, std::move(result->second));
  }
}

void BestResult::add(const ValidationMetrics& metrics) {
  add(metrics.step, validation_in(to_json(metrics)).value().second);
  if (record_.best_step == metrics.step && results_ > 1) {
    spdlog::info("step {} is the best so far, with {} {:.4f}", metrics.step, criterion().key,
                 best_.at(criterion().key));
  }
}

void BestResult::add(int64_t step, Scores scores) {
  ++results_;
  ++without_improvement_;
  record_.scores = std::move(scores);
  const std::optional<double> cost = criterion().cost(record_.scores);
  if (!cost) return;
  if (*cost < criterion().cost(best_).value_or(INFINITY)) {
    best_ = record_.scores;
    record_.best_step = step;
  }
  if (*cost < cost_to_beat_.value_or(INFINITY)) {
    cost_to_beat_ = *cost - config_.train.early_stopping_threshold;
    without_improvement_ = 0;
  }
}

bool BestResult::has_run_out_of_patience() const {
  return without_improvement_ >= config_.train.early_stopping_patience.value_or(INT64_MAX);
}

void BestResult::log_early_stop(int64_t step) const {
  spdlog::info(
      "the run ends early, at step {}: {} has not improved in {} validation{}; raise "
      "train.early_stopping_patience to continue",
      step, criterion().key, without_improvement_, without_improvement_ == 1 ? "" : "s");
}

void BestResult::log_best(const std::vector<fs::path>& checkpoints) const {
  if (!record_.best_step || (results_ == 1 && !config_.checkpoint.keep_best)) return;
  const int64_t step = *record_.best_step;
  const std::string result = fmt::format("{} {:.4f}", criterion().key, best_.at(criterion().key));
  if (step == 0 && results_ > 1)
    spdlog::warn("no validation was better than that of the initial weights, with {}", result);
  const auto saved = std::ranges::find(checkpoints, step_folder("", step), &fs::path::filename);
  if (saved != checkpoints.end()) {
    spdlog::info("the best checkpoint is {}, with {}; `runtime export {} OUT --best` exports it",
                 saved->string(), result, config_.run.dir.string());
  } else {
    spdlog::info("step {} was the best, with {}, but has no checkpoint{}", step, result,
                 config_.checkpoint.keep_best ? "" : "; checkpoint.keep_best=1 would keep one");
  }
}

}  // namespace runtime
