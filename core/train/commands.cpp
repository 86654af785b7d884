#include "train/commands.h"

#include <spdlog/spdlog.h>

#include "model/weights.h"
#include "train/trainer.h"

namespace runtime {

void run_training(const Experiment& experiment, const World& world) {
  Job job(experiment, world);
  Trainer(job).run();
}

void run_evaluation(const Experiment& experiment, const World& world) {
  Job job(experiment, world);
  job.validation_data();
  if (!experiment.validation) spdlog::info("there is no [validation], so this scores [data]");
  job.layout.set_up();
  job.log_summary();

  int64_t step = 0;
  const bool weights_named = job.model.settings().locate("from").starts_with(kCommandLine) &&
                             job.model.settings().has("from");
  if (const auto saved = find_checkpoints(experiment.run_folder());
      !saved.empty() && !weights_named) {
    spdlog::info("weights: {}", saved.back().string());
    Checkpoint checkpoint(saved.back());
    checkpoint.load_weights(job.layout.parameters());
    step = checkpoint.point().step;
  } else {
    spdlog::info("weights: {}",
                 job.model.settings().find<std::string>("from").value_or("newly initialised"));
    load_starting_weights(job.model, job.layout.parameters(), job.key("weights"));
  }
  job.layout.refresh_working_copies();

  const ValidationMetrics metrics = job.validate(step);
  log_validation(metrics);
  if (world.rank == 0) fmt::print("{}\n", to_json(metrics));
  job.layout.communicator().barrier();
}

}  // namespace runtime
