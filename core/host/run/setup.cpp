#include "run/setup.h"

#include <cmath>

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
  if (checkpoint.keep_best && !experiment.validation)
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
  if (resumed) {
    adopt_split(job, *resumed);
  } else if (const std::optional<Manifest> start = starting_checkpoint(job.model)) {
    keep_split_if_same_data(job, *start);
  }
  BatchPlanner(job.training_data().planner).check_budgets();
  if (job.experiment.validation) {
    check_validation_is_apart(job);
    Loader::Source validation = job.validation_data();
    validation.planner.check_budgets();
    // Reading one batch shows now, and not after hours, whether the model accepts these samples.
    Loader(std::move(validation), job.model, job.layout.mesh()).next();
  }
  check_ranks_agree(job);
}

Manifest describe_run(Job& job, const std::optional<Manifest>& resumed, bool with_hashes) {
  BatchPlanner planner = job.training_data().planner;
  Manifest start{.dataset_size = planner.epoch_size(),
                 .run_dir = fs::weakly_canonical(fs::absolute(job.experiment.run.dir)),
                 .settings = job.experiment.pinned_to(job.model.settings()).settings(),
                 .split = job.split()};
  if (with_hashes) {
    start.sources = hash_sources(job.model, job.world);
    if (job.world.rank == 0) start.contents = hash_contents(job, start.sources, resumed);
  }
  const TrainSettings& train = job.experiment.train;
  if (train.epochs) {
    const double samples = *train.epochs * static_cast<double>(start.dataset_size);
    start.total_steps = planner.steps_for(std::max<int64_t>(1, std::llround(samples)));
  } else {
    start.total_steps = *train.steps;
  }
  return start;
}

}  // namespace runtime
