#include "startup/startup.h"

#include <spdlog/spdlog.h>

#include "checkpoint/best.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/folders.h"
#include "checkpoint/weights.h"
#include "preflight/frozen.h"
#include "preflight/self_test.h"
#include "run/changes.h"
#include "run/sources.h"
#include "startup/select_device.h"
#include "startup/starting_files.h"
#include "telemetry/log.h"

namespace runtime {
namespace {

// Returns the sources of the trainable parameters, or the first source if nothing trains.
std::vector<const WeightSource*> trained_sources(const Model& model) {
  const Blueprint& declared = model.blueprint();
  std::vector<const WeightSource*> sources;
  for (int32_t index = 0; index < std::ssize(declared.parameters); ++index) {
    if (model.trains(index)) sources.push_back(&declared.source_of(index));
  }
  if (sources.empty()) sources.push_back(&declared.sources.front());
  return sources;
}

// A checkpoint may replace a failed download when a run resumes, but not when the user names those
// weights on the command line.
void check_named_are_fetched(const Experiment& experiment, const Model& model) {
  const Section& settings = model.settings();
  for (const auto& [key, value] : settings.hub_values()) {
    const auto saved = checkpoints_of(experiment);
    if (!settings.is_from_command_line(key) ||
        std::ranges::count(saved, fs::path(settings.get<std::string>(key))) == 0)
      continue;
    settings.refuse(key,
                    "{} cannot be fetched; fix that, or pass the run's config.toml without this "
                    "key to use its checkpoint",
                    value.name);
  }
}

}  // namespace

bool names_trained_weights(const Model& model) {
  const std::vector<const WeightSource*> sources = trained_sources(model);
  return std::ranges::all_of(sources,
                             [](const WeightSource* source) { return source->path.has_value(); }) &&
         std::ranges::any_of(sources, [&](const WeightSource* source) {
           return model.settings().is_from_command_line(source->key);
         });
}

PluginSection prepare_rank(const Experiment& experiment, const World& world) {
  // Download first, so that each node's console shows its progress.
  PluginSection model{experiment.model.plugin, fetch_starting_files(experiment, world)};
  log_as_rank(world.rank, world.local_rank);
  select_device(experiment.run, experiment.precision, world);
  self_test_kernels();
  replace_lost_source(experiment, model.settings);
  check_source(model.settings);
  return model;
}

std::unique_ptr<Job> start_job(const Experiment& experiment, const World& world) {
  auto job = std::make_unique<Job>(experiment, world, prepare_rank(experiment, world), device());
  self_test_formats(job->quantiser.layers());
  return job;
}

Timeouts timeouts_of(const RunSettings& run) {
  return {run.startup_timeout_seconds, run.timeout_seconds};
}

std::optional<int64_t> load_newest_weights(const Experiment& experiment, const Model& model,
                                           const World& world, Parameters& parameters,
                                           Quantiser* quantiser, WeightChoice choice) {
  const auto [ema, best] = choice;
  check_named_are_fetched(experiment, model);
  // Rank 0 chooses, since a job that is still training may publish another at any time.
  std::vector<fs::path> saved;
  if (world.rank == 0) saved = checkpoints_of(experiment);
  if (best && world.rank == 0) {
    if (names_trained_weights(model))
      refuse("--best: the command line also names weights; pass only {}",
             (experiment.run.dir / "config.toml").string());
    saved = {best_checkpoint(saved)};
  }
  if (!saved.empty() && names_trained_weights(model)) {
    spdlog::info(
        "the weights on the command line take precedence over {}; to use that checkpoint, pass "
        "only {}",
        saved.back().string(), (experiment.run.dir / "config.toml").string());
    saved.clear();
  }
  std::string newest =
      world.store->broadcast("the checkpoint", saved.empty() ? "" : saved.back().string());
  const std::optional<std::string>& from = trained_sources(model).front()->path;
  if (newest.empty() && ema) {
    if (!from || !is_checkpoint(*from)) {
      refuse(
          "--ema needs a checkpoint, but {} is not one and holds none; train first, or name one as "
          "the weights",
          from.value_or(experiment.run.dir.string()));
    }
    newest = *from;
  }
  const auto is_frozen = [&](int32_t index) {
    return parameters[index].present && !model.trains(index);
  };
  if (newest.empty()) {
    check_none_is_random(experiment, model, is_frozen);
    spdlog::info("weights: {}", from.value_or("newly initialised"));
    load_starting_weights(model, parameters, experiment.run.key("weights"));
    return std::nullopt;
  }
  spdlog::info("weights: {}{}", ema ? "the EMA in " : "", newest);
  Checkpoint checkpoint(newest);
  if (ema) checkpoint.use_ema();
  // The weights that the run trained with are fine, but a task may add a network such as a decoder.
  check_none_is_random(experiment, model, [&](int32_t index) {
    return is_frozen(index) &&
           std::ranges::count(checkpoint.manifest().parameters, parameters[index].name,
                              &StoredParameter::name) == 0;
  });
  const StoredSources sources = hash_sources(model, world);
  check_allowed(changed_frozen_configs(checkpoint.manifest(), sources),
                experiment.checkpoint.allow_changes, newest);
  load_saved_weights(checkpoint, model, sources, parameters, experiment.run.key("weights"));
  if (quantiser != nullptr) quantiser->load(checkpoint);
  return checkpoint.manifest().step;
}

}  // namespace runtime
