#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/eval.h"
#include "cli/listing.h"
#include "cli/train.h"
#include "comm/watchdog/watchdog.h"
#include "launch/variants.h"
#include "run/agreement.h"
#include "startup/startup.h"
#include "tasks/command.h"

namespace runtime {
namespace {

// Reads the config, launches this node's ranks, and runs `command` on each under the watchdog.
void on_all_ranks(const Invocation& given,
                  const std::function<void(const Experiment&, const World&)>& command,
                  std::string_view task = "") {
  const Experiment experiment = experiment_of(given, task);
  launch(given.launch, [&](World world) {
    // Ranks forked by this process share its config, so only the others need comparing.
    if (!world.has_own_launcher || world.spans_nodes()) {
      world.job.merge(identity_of(experiment));
      world.job["the command"] = given.command;
    }
    run_with_watchdog(world, timeouts_of(experiment.run),
                      std::bind_front(command, std::cref(experiment)));
  });
}

void add_weight_flags(CLI::App& parser, WeightChoice& weights) {
  add_ema_flag(parser, weights.ema);
  add_best_flag(parser, weights.best);
}

void add_eval_command(CLI::App& app) {
  const auto weights = std::make_shared<WeightChoice>();
  const auto command = [weights](const Invocation& given) {
    on_all_ranks(given, [&](const Experiment& experiment, const World& world) {
      run_evaluation(experiment, world, *weights);
    });
  };
  add_weight_flags(
      *add_experiment_command(app, "eval", "Print the loss and the metrics on the validation data",
                              /*spans_nodes=*/true, command),
      *weights);
}

void add_task_command(CLI::App& app, const char* name, const char* summary) {
  const auto request = std::make_shared<TaskRequest>(name);
  const auto command = [request](const Invocation& given) {
    on_all_ranks(given, std::bind_front(run_task, *request), request->name);
  };
  CLI::App* parser = add_experiment_command(app, name, summary, /*spans_nodes=*/true, command);
  parser->add_option("--out", request->folder, "The output folder");
  parser->get_option("--strategy")->description("Has no effect: each rank loads all weights");
  add_weight_flags(*parser, request->weights);
  parser->footer(fmt::format("`runtime plugins MODEL` lists the keys of [{}].", name));
}

}  // namespace

void add_job_commands(CLI::App& app) {
  add_experiment_command(app, "run", "Train, resuming if run.dir has a checkpoint",
                         /*spans_nodes=*/true,
                         [](const Invocation& given) { on_all_ranks(given, run_training); })
      ->footer(describe_host_options);
  add_eval_command(app);
  add_task_command(app, "sample", "Generate images or text from the run's newest checkpoint");
  add_task_command(app, "predict", "Write predictions, embeddings or scores for your own inputs");
  add_task_command(app, "prepare", "Preprocess raw data into the model's inputs");
}

}  // namespace runtime
