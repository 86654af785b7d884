#include "preflight/frozen.h"

#include <algorithm>
#include <set>

#include "checkpoint/folders.h"
#include "checkpoint/weights.h"
#include "engine/optimizer.h"
#include "preflight/end_tokens.h"

namespace runtime {
namespace {

constexpr const char* kAllowed = "allow_random_frozen";

bool resumes(const Experiment& experiment) {
  return experiment.checkpoint.resumes_by_path() || !checkpoints_of(experiment).empty();
}

// Returns advice on how to unfreeze the parameter, or "" if the model itself freezes it.
std::string way_to_train(const Experiment& experiment, const Model& model, int32_t index) {
  if ((model.blueprint().parameters[index].flags & RT_PARAMETER_FROZEN) != 0) return "";
  if (model.trains(index))
    return lr_scales(experiment.optimizer, model)[index] == 0 ? "raise its optimizer.lr_scale" : "";
  for (const std::string& pattern : model.host_settings().freeze) {
    if (std::ranges::count(model.matching(model.settings(), "freeze", pattern), index) > 0)
      return "remove it from model.freeze";
  }
  return "add it to lora.also_train";
}

}  // namespace

void check_none_is_random(const Experiment& experiment, const Model& model,
                          const ParameterChoice& is_frozen) {
  if (experiment.train.allow_random_frozen) return;
  const Blueprint& declared = model.blueprint();
  // A parameter that is in no unit changes no result.
  std::set<int32_t> frozen;
  for (const rt_unit& unit : declared.units)
    std::ranges::copy_if(parameters_of(unit), std::inserter(frozen, frozen.end()), is_frozen);
  const std::vector<int32_t> random = starting_untrained(model, frozen);
  if (random.empty()) return;

  const WeightSource& source = declared.source_of(random.front());
  std::vector<std::string> ways;
  if (!source.key.empty())
    ways.push_back(fmt::format("name weights that have it in model.{}", source.key));
  if (std::string way = way_to_train(experiment, model, random.front()); !way.empty())
    ways.push_back(std::move(way));
  ways.push_back(fmt::format("set train.{}=true if this is intended", kAllowed));
  refuse("{}{} would start from random values or zeros and never train, since {}; {}",
         declared.parameters[random.front()].name,
         random.size() > 1 ? fmt::format(" and {} more tensors", random.size() - 1) : "",
         source.path ? fmt::format("{} lacks it in that shape", *source.path)
                     : fmt::format("no weights are loaded for the {}", source.name),
         fmt::join(ways, ", or "));
}

void check_frozen_weights(const Experiment& experiment, const Model& model) {
  if (experiment.train.allow_random_frozen || resumes(experiment)) return;
  const std::vector<double> factors = lr_scales(experiment.optimizer, model);
  const auto is_frozen = [&](int32_t index) { return !model.trains(index) || factors[index] == 0; };
  check_none_is_random(experiment, model, is_frozen);

  const std::optional<int32_t> head = output_head(model.blueprint());
  if (!head || !is_frozen(*head)) return;
  if (const auto token = untrained_end_token(experiment, model, *head)) {
    refuse(
        "the model cannot learn to stop: answers end with {}, whose row in the frozen {} is "
        "untrained, and nearly equals the rows of {} other tokens; {}, or choose a chat format "
        "that the model knows, or set train.{}=true if this is intended",
        token->text, model.blueprint().parameters[*head].name, token->lookalikes,
        way_to_train(experiment, model, *head), kAllowed);
  }
}

}  // namespace runtime
