#include "train/opening.h"

#include <spdlog/spdlog.h>

#include "checkpoint/checkpoint.h"
#include "checkpoint/folders.h"
#include "comm/meeting.h"
#include "model/weights.h"
#include "report/log.h"
#include "train/sources.h"

namespace runtime {
namespace {

// The source of what a run's checkpoints hold.
const WeightSource& trained_source(const Model& model) {
  const Blueprint& declared = model.blueprint();
  for (int32_t index = 0; index < std::ssize(declared.parameters); ++index) {
    if (model.trains(index)) return declared.source_of(index);
  }
  return declared.sources.front();
}

}  // namespace

PluginSection prepare_rank(const Experiment& experiment, const World& world) {
  log_as_rank(world.rank);
  select_device(experiment.run, experiment.precision, world);

  // A run outlives model.from, which may be a checkpoint that another run prunes. Its own
  // checkpoints have the model's files too, unless it has several sources.
  PluginSection model = experiment.model;
  const auto from = model.settings.find<std::string>("from");
  if (!from || fs::exists(*from)) return model;
  const auto saved = checkpoints_of(experiment.run_folder(), experiment.checkpoint_parent());
  if (saved.empty() || !read_manifest(saved.back()).sources.empty()) return model;
  spdlog::warn("{}: {} does not exist, so the model is that of {}", model.settings.locate("from"),
               *from, saved.back().string());
  model.settings.replace("from", {saved.back().string()});
  return model;
}

RandomKey root_key(const Experiment& experiment, const char* purpose) {
  return RandomKey(experiment.run.get<int64_t>("seed")).child(purpose);
}

std::optional<int64_t> load_newest_weights(const Experiment& experiment, const Model& model,
                                           const World& world, Parameters& parameters,
                                           bool averages) {
  // Rank 0 chooses, since a job that is still training may publish another at any time.
  std::vector<fs::path> saved;
  const WeightSource& source = trained_source(model);
  if (world.rank == 0 && !model.settings().is_from_command_line(source.key)) {
    saved = checkpoints_of(experiment.run_folder(), experiment.checkpoint_parent());
  }
  std::string newest =
      world.meeting->from_first_rank("the checkpoint", saved.empty() ? "" : saved.back().string());
  const std::optional<std::string>& from = source.path;
  if (newest.empty() && averages) {
    if (!from || !is_checkpoint(*from)) {
      refuse(
          "--ema needs a checkpoint, and {} is or has none; train first, or name one in model.{}",
          from.value_or(experiment.run_folder().string()), source.key);
    }
    newest = *from;
  }
  if (newest.empty()) {
    spdlog::info("weights: {}", from.value_or("newly initialised"));
    load_starting_weights(model, parameters, root_key(experiment, "weights"));
    return std::nullopt;
  }
  spdlog::info("weights: {}{}", averages ? "the average in " : "", newest);
  Checkpoint checkpoint(newest);
  if (averages) checkpoint.use_averages();
  load_saved_weights(checkpoint, model, hash_sources(model, world), parameters,
                     root_key(experiment, "weights"));
  return checkpoint.manifest().step;
}

}  // namespace runtime
