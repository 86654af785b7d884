#include "train/commands.h"

#include <spdlog/spdlog.h>

#include <csignal>

#include "base/signals.h"
#include "checkpoint/folders.h"
#include "train/agreement.h"
#include "train/frozen.h"
#include "train/held_out.h"
#include "train/opening.h"
#include "train/run_exports.h"
#include "train/trainer.h"

namespace runtime {
namespace {

const char* how_to_go_on(const Section& checkpoint) {
  if (!checkpoint.get<bool>("enabled")) return "checkpoint.enabled is false, so nothing is saved";
  return checkpoint.get<std::string>("resume") == "never"
             ? "run it again with checkpoint.resume=auto to go on"
             : "run it again to go on";
}

// Gives rank 0 the last checkpoint, with the ranks' memory and connections released.
fs::path train(const Experiment& experiment, const World& world) {
  int signal = 0;
  int64_t step = 0;
  {  // an exception would leave the connections open, as after a failure
    Job job(experiment, world);
    if (world.rank == 0) check_frozen_weights(experiment, job.model);
    Trainer trainer(job);
    signal = trainer.run();
    if (signal == 0) return world.rank == 0 ? trainer.last_checkpoint() : fs::path();
    step = trainer.step();
  }
  const std::string cause =
      signal == SIGALRM ? "run.time_limit_seconds" : fmt::format("a signal: {}", strsignal(signal));
  throw Error(128 + signal, fmt::format("stopped after step {}, by {}; {}", step, cause,
                                        how_to_go_on(experiment.checkpoint)));
}

// What is known of the data that the weights to be scored were trained on. An export does not say,
// so the run's own checkpoint speaks for it.
std::optional<Manifest> record_of_training(const Job& job) {
  const Experiment& experiment = job.experiment;
  std::optional<Manifest> start = starting_checkpoint(job.model);
  if (start && names_trained_weights(job.model)) return start;
  const std::optional<Manifest> own =
      newest_manifest(checkpoints_of(experiment.run_folder(), experiment.checkpoint_parent()));
  return own ? own : start;
}

}  // namespace

Timeouts timeouts_of(const Experiment& experiment) {
  return {experiment.run.get<double>("startup_timeout_seconds"),
          experiment.run.get<double>("timeout_seconds")};
}

void run_training(const Experiment& experiment, const World& world) {
  const Section& checkpoint = experiment.checkpoint;
  const fs::path last = train(experiment, world);
  if (world.rank != 0 || !checkpoint.get<bool>("export")) return;
  restore_stop_signals();
  write_run_exports(experiment, last);
}

void run_evaluation(const Experiment& experiment, const World& world, bool averages) {
  Job job(experiment, world);
  if (const auto trained = record_of_training(job)) check_evaluation_is_apart(job, *trained);
  job.validation_data();
  check_ranks_agree(job);
  job.check_rows(/*training=*/false);
  if (!experiment.validation) spdlog::info("there is no [validation], so this scores [data]");
  job.layout.set_up();
  job.log_summary();

  const int64_t step =
      load_newest_weights(experiment, job.model, world, job.layout, averages).value_or(0);
  job.layout.refresh_working_copies();

  if (const auto metrics = job.validate(step, [] { return false; })) {
    log_validation(*metrics);
    if (world.rank == 0) fmt::print("{}\n", to_json(*metrics));
  }
  job.layout.communicator().barrier();
}

}  // namespace runtime
