#include "cli/train.h"

#include <spdlog/spdlog.h>

#include <csignal>

#include "base/signals.h"
#include "export/run_exports.h"
#include "preflight/frozen.h"
#include "preflight/row_check.h"
#include "run/trainer.h"
#include "startup/startup.h"
#include "tasks/training_sampler.h"

namespace runtime {
namespace {

const char* how_to_resume(const CheckpointSettings& checkpoint) {
  if (!checkpoint.enabled) return "checkpoint.enabled is false, so nothing is saved";
  return checkpoint.resume == "never" ? "run it again with checkpoint.resume=auto to resume"
                                      : "run it again to resume";
}

// Trains, and releases the rank's memory and connections. Returns the last checkpoint on rank 0.
fs::path train(const Experiment& experiment, const World& world) {
  int signal = 0;
  int64_t step = 0;
  {  // End the job before throwing below, since an exception would leave its connections open.
    const std::unique_ptr<Job> job = start_job(experiment, world);
    if (world.rank == 0) check_frozen_weights(experiment, job->model);
    const auto sampler =
        experiment.sampling.is_enabled() ? std::make_unique<TrainingSampler>(*job) : nullptr;
    Trainer trainer(*job, sampler.get());
    check_rows_stay_apart(*job, /*training=*/true);
    if (experiment.has_validation()) check_rows_stay_apart(*job, /*training=*/false);
    if (world.rank == 0) check_run_exports(experiment, job->model);
    trainer.start();
    signal = trainer.run();
    if (signal == 0) return world.rank == 0 ? trainer.last_checkpoint() : fs::path();
    step = trainer.step();
  }
  const std::string cause = signal == SIGALRM
                                ? "run.time_limit_seconds"
                                : fmt::format("signal {} ({})", signal, strsignal(signal));
  throw Error(128 + signal, fmt::format("stopped after step {}, by {}; {}", step, cause,
                                        how_to_resume(experiment.checkpoint)));
}

}  // namespace

void run_training(const Experiment& experiment, const World& world) {
  const fs::path last = train(experiment, world);
  if (world.rank != 0 || !experiment.checkpoint.exports) return;
  restore_stop_signals();
  write_run_exports(experiment, last);
}

}  // namespace runtime
