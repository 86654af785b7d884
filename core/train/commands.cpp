#include "train/commands.h"

#include <spdlog/spdlog.h>

#include <csignal>

#include "base/signals.h"
#include "checkpoint/export.h"
#include "train/agreement.h"
#include "train/opening.h"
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
  const auto& dtype = checkpoint.get<std::string>("export_dtype");
  export_weights(last, experiment.run_folder() / "export", {dtype});
  if (experiment.ema.has("decay"))
    export_weights(last, experiment.run_folder() / "export-ema", {dtype, /*averages=*/true});
}

void run_evaluation(const Experiment& experiment, const World& world, bool averages) {
  Job job(experiment, world);
  job.validation_data();
  check_ranks_agree(job);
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
