#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/eval.h"
#include "cli/listing.h"
#include "cli/train.h"
#include "comm/watchdog/watchdog.h"
#include "launch/variants.h"
#include "run/agreement.h"
#include "startup/startup.h"
#include "tasks/task.h"

namespace runtime {
namespace {

void on_all_ranks(const Invocation& given,
                  const std::function<void(const Experiment&, const World&)>& command,
                  std::string_view task = "") {
  const Experiment experiment = experiment_of(given, task);
  launch(given.launch, [&](World world) {
    // Ranks that this process forks share its config anyway.
    if (!world.has_own_launcher || world.spans_nodes()) {
      world.job.merge(identity_of(experiment));
      world.job["the command"] = given.command;
    }
    run_with_watchdog(world, timeouts_of(experiment.run),
                      std::bind_front(command, std::cref(experiment)));
  });
}

void add_eval_command(CLI::App& app) {
  const auto averages = std::make_shared<bool>();
  const auto command = [averages](const Invocation& given) {
    on_all_ranks(given, [&](const Experiment& experiment, const World& world) {
      run_evaluation(experiment, world, *averages);
    });
  };
  add_ema_flag(*add_experiment_command(app, "eval", "Print the loss on the validation data",
                                       /*spans_nodes=*/true, command),
               *averages);
}

void add_task_command(CLI::App& app, const char* name, const char* summary) {
  const auto request = std::make_shared<TaskRequest>(name);
  const auto command = [request](const Invocation& given) {
    on_all_ranks(given, std::bind_front(run_task, *request), request->name);
  };
  CLI::App* parser = add_experiment_command(app, name, summary, /*spans_nodes=*/true, command);
  parser->add_option("--out", request->folder, "The folder to write")->required();
  add_ema_flag(*parser, request->averages);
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
  add_task_command(app, "prepare", "Run the model's frozen encoders over the data, once");
}

}  // namespace runtime
