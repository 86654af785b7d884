#include "run/setup.h"

#include <cmath>

#include "base/text.h"
#include "run/agreement.h"
#include "run/changes.h"
#include "run/contents.h"
#include "run/held_out.h"
#include "run/sources.h"

namespace runtime {
namespace {

void check_settings(const Experiment& experiment) {
  const CheckpointSettings& checkpoint = experiment.checkpoint;
  if (!experiment.train.steps && !experiment.train.epochs)
    experiment.train.refuse("steps", "missing; set it, or train.epochs");
  if (experiment.train.epochs && experiment.is_mixture())
    experiment.train.refuse("epochs",
                            "each dataset of a mixture has its own epochs; set train.steps");
  const auto needs_validation = [&](const auto& settings, const char* key) {
    if (settings.section().has(key) && !experiment.has_validation())
      settings.refuse(
          key, "it needs validation results; add [validation], or set data.validation_fraction");
  };
  needs_validation(experiment.train, "early_stopping_patience");
  needs_validation(checkpoint, "best_metric");
  if (experiment.train.early_stopping_patience &&
      !experiment.validation.front().settings.has("every_steps"))
    experiment.train.refuse("early_stopping_patience",
                            "only the last step is validated; set validation.every_steps");
  if (checkpoint.keep_best && !experiment.has_validation())
    checkpoint.refuse("keep_best", "it needs the validation loss; add [validation]");
  if (checkpoint.exports && !checkpoint.enabled)
    checkpoint.refuse("export", "it reads the last checkpoint; set checkpoint.enabled=true");
  check_allowed_patterns(experiment);
}

}  // namespace

std::optional<Profile> profile_of(const Job& job) {
  const ProfileSettings& settings = job.experiment.profile;
  if (!settings.first_step) return std::nullopt;
  if (settings.uses_nvtx && !job.device.place.is_cuda())
    settings.refuse("output", "nvtx needs a GPU; use \"chrome\"");
  for (const int64_t rank : settings.ranks) {
    if (rank >= job.world.size)
      settings.refuse("ranks", "got {}, expected 0 to {}", rank, job.world.size - 1);
  }
  if (std::ranges::count(settings.ranks, job.world.rank) == 0) return std::nullopt;
  return Profile(*settings.first_step, settings.steps, settings.uses_nvtx,
                 job.experiment.run.dir / "logs" / fmt::format("trace-{}.json", job.world.rank));
}

void open_data(Job& job, const std::optional<Manifest>& resumed) {
  check_settings(job.experiment);
  // Batches of tokens make the number of steps depend on every sample's length.
  if (const TrainSettings& train = job.experiment.train; train.epochs)
    job.training.front().prefer(RT_NEEDS_SHARD_SIZES | (train.batch_tokens ? RT_PREFER_INDEX : 0));
  if (resumed) {
    continue_split(job, *resumed);
  } else if (const std::optional<Manifest> start = starting_checkpoint(job.model)) {
    keep_split_if_same_data(job, *start);
  }
  const BatchPlanner planner = job.planner();
  for (DataSource& source : job.training) {
    if (!source.is_streamed())
      planner.check_budgets(*job.training_order(source, {}), source.count_training_samples());
  }
  if (job.experiment.has_validation()) {
    check_validation_is_apart(job);
    for (DataSource& source : job.validation) {
      if (!source.is_streamed())
        planner.check_budgets(*source.validation_order(),
                              source.settings.max_samples.value_or(INT64_MAX));
    }
    // Reading one batch shows now, and not after hours, whether the model accepts these samples.
    Loader(job.validation_data(), job.model, job.layout.mesh()).next();
  }
  check_ranks_agree(job);
}

Manifest describe_run(Job& job, const std::optional<Manifest>& resumed, bool with_hashes) {
  const TrainSettings& train = job.experiment.train;
  Manifest start{.run_dir = fs::weakly_canonical(fs::absolute(job.experiment.run.dir)),
                 .settings = job.experiment.pinned_to(job.model.settings()).settings(),
                 .run_id = unique_id()};
  for (DataSource& source : job.training) {
    StoredData& data = start.data[source.name()];
    data = {.is_streamed = source.is_streamed(), .split = source.split()};
    if (!data.is_streamed || train.epochs) data.size = source.count_training_samples();
    if (with_hashes && job.world.rank == 0) data.contents = hash_data(source);
    start.dataset_size += data.size;
  }
  if (with_hashes) {
    start.sources = hash_sources(job.model, job.world);
    if (job.world.rank == 0) start.contents = hash_contents(job, start.sources, resumed);
  }
  if (!train.epochs) {
    start.total_steps = *train.steps;
    return start;
  }
  if (train.batch_tokens && job.training.front().is_streamed())
    train.refuse("epochs",
                 "the batches of tokens in streamed data cannot be counted; set train.steps");
  const double samples = *train.epochs * static_cast<double>(start.dataset_size);
  start.total_steps = job.planner().steps_for(job.training_data().order,
                                              std::max<int64_t>(1, std::llround(samples)));
  return start;
}

std::string describe_data(Job& job, const Manifest& run) {
  double total_weight = 0;
  for (const DataSource& source : job.training) total_weight += source.settings.weight;
  std::vector<std::string> parts;
  for (DataSource& source : job.training) {
    const int64_t size = run.data.at(source.name()).size;
    std::string text = fmt::format("{} samples", fmt::group_digits(size));
    if (const Shards* shards = source.dataset().shards()) {
      text = fmt::format("{}{} streamed shards", size > 0 ? text + " in " : "",
                         fmt::group_digits(shards->info().shard_count));
    }
    parts.push_back(job.experiment.is_mixture()
                        ? fmt::format("{} ({}, {:.3g}%)", source.name(), text,
                                      100 * source.settings.weight / total_weight)
                        : text);
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace runtime
