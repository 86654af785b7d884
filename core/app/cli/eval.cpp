#include "cli/eval.h"

#include <spdlog/spdlog.h>

#include "checkpoint/folders.h"
#include "preflight/row_check.h"
#include "run/agreement.h"
#include "run/held_out.h"
#include "run/resume.h"
#include "startup/startup.h"
#include "telemetry/reporter.h"

namespace runtime {
namespace {

// Returns the manifest that describes the training data of the weights to be scored. An export has
// none, so the run's newest checkpoint is used for it.
std::optional<Manifest> training_manifest(const Job& job) {
  const Experiment& experiment = job.experiment;
  std::optional<Manifest> start = starting_checkpoint(job.model);
  if (start && names_trained_weights(job.model)) return start;
  const std::optional<Manifest> own = newest_manifest(checkpoints_of(experiment));
  return own ? own : start;
}

// Returns nothing for streamed data, which would have to be read to be counted.
std::optional<int64_t> count_validation_samples(Job& job) {
  int64_t count = 0;
  for (DataSource& source : job.validation) {
    if (source.is_streamed()) return std::nullopt;
    count += source.count_validation_samples();
  }
  return std::min(count, job.validation.front().settings.max_samples.value_or(count));
}

}  // namespace

void run_evaluation(const Experiment& experiment, const World& world, WeightChoice weights) {
  const std::unique_ptr<Job> started = start_job(experiment, world);
  Job& job = *started;
  if (const auto trained = training_manifest(job)) check_evaluation_is_apart(job, *trained);
  job.validation_data();
  check_ranks_agree(job);
  check_rows_stay_apart(job, /*training=*/false);
  if (!experiment.has_validation()) spdlog::info("there is no [validation], so this scores [data]");
  job.set_up(job.validation);
  job.log_summary();

  const int64_t step = load_newest_weights(experiment, job.model, world, job.layout.parameters(),
                                           &job.quantiser, weights)
                           .value_or(0);
  job.layout.refresh_working_copies();

  CountProgress progress("eval", count_validation_samples(job), "samples");
  const auto metrics =
      job.validate(step, [] { return false; }, [&](int64_t done) { progress.show(done); });
  if (metrics) {
    log_validation(*metrics);
    if (world.rank == 0) fmt::print("{}\n", to_json(*metrics));
  }
  job.layout.communicator().barrier();
}

}  // namespace runtime
