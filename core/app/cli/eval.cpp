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

// What is known of the data that the weights to be scored were trained on. An export does not say,
// so the run's own checkpoint speaks for it.
std::optional<Manifest> record_of_training(const Job& job) {
  const Experiment& experiment = job.experiment;
  std::optional<Manifest> start = starting_checkpoint(job.model);
  if (start && names_trained_weights(job.model)) return start;
  const std::optional<Manifest> own = newest_manifest(checkpoints_of(experiment));
  return own ? own : start;
}

}  // namespace

void run_evaluation(const Experiment& experiment, const World& world, bool averages) {
  const std::unique_ptr<Job> started = start_job(experiment, world);
  Job& job = *started;
  if (const auto trained = record_of_training(job)) check_evaluation_is_apart(job, *trained);
  job.validation_data();
  check_ranks_agree(job);
  check_rows_stay_apart(job, /*training=*/false);
  if (!experiment.validation) spdlog::info("there is no [validation], so this scores [data]");
  job.layout.set_up();
  job.log_summary();

  const int64_t step = load_newest_weights(experiment, job.model, world, job.layout.parameters(),
                                           &job.quantiser, averages)
                           .value_or(0);
  job.layout.refresh_working_copies();

  if (const auto metrics = job.validate(step, [] { return false; })) {
    log_validation(*metrics);
    if (world.rank == 0) fmt::print("{}\n", to_json(*metrics));
  }
  job.layout.communicator().barrier();
}

}  // namespace runtime
