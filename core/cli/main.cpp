#include <spdlog/spdlog.h>
#include <torch/version.h>

#include <CLI/CLI.hpp>
#include <climits>
#include <csignal>

#include "base/escape.h"
#include "check/check.h"
#include "checkpoint/export.h"
#include "cli/launcher.h"
#include "cli/listing.h"
#include "cli/reference.h"
#include "cli/scaffold.h"
#include "comm/watch.h"
#include "config/experiment.h"
#include "device/cuda.h"
#include "doctor/doctor.h"
#include "plan/plan.h"
#include "report/log.h"
#include "task/task.h"
#include "train/agreement.h"
#include "train/commands.h"
#include "train/merge.h"
#include "verify/verify.h"

namespace runtime {
namespace {

constexpr Timeouts kDoctorTimeouts{300, 300};

void add_nproc(CLI::App& parser, LaunchFlags& flags) {
  parser.add_option("--nproc", flags.ranks, "Start this many local ranks")
      ->check(CLI::Range(1, kMaxLocalRanks));
}

void add_host_flags(CLI::App& parser, LaunchFlags& flags) {
  constexpr int kMaxHosts = 1 << 20;
  parser.add_option("--nnodes", flags.hosts, "The job's hosts")->check(CLI::Range(1, kMaxHosts));
  parser.add_option("--node-rank", flags.host_index, "This host's number, from 0")
      ->check(CLI::Range(0, kMaxHosts));
  parser.add_option("--master-addr", flags.master, "The name or address of host 0");
  parser.add_option("--master-port", flags.port, "The port that it listens on")
      ->check(CLI::Range(1, UINT16_MAX));
  parser
      .add_option("--max-restarts", flags.max_restarts,
                  "After a failure, start again from the last checkpoint so many times")
      ->check(CLI::Range(0, INT_MAX));
}

void add_overrides(CLI::App& parser, Invocation& given) {
  parser.add_option("OVERRIDES", given.overrides, "KEY=VALUE, such as train.steps=10");
}

void add_config(CLI::App& parser, Invocation& given) {
  parser.add_option("EXP.toml", given.file, "The experiment's config")->required();
  add_overrides(parser, given);
  parser.add_option("--strategy", given.strategies,
                    "Replace the file's strategies: NAME[=SIZE],... or none");
}

CLI::App* add_experiment_command(CLI::App& app, const char* name, const char* summary,
                                 bool spans_hosts,
                                 const std::function<void(const Invocation&)>& command) {
  const auto given = std::make_shared<Invocation>();
  given->command = name;
  CLI::App* parser = app.add_subcommand(name, summary);
  add_config(*parser, *given);
  add_nproc(*parser, given->launch);
  if (spans_hosts) add_host_flags(*parser, given->launch);
  parser->callback([given, command] { command(*given); });
  return parser;
}

void on_all_ranks(const Invocation& given,
                  const std::function<void(const Experiment&, const World&)>& command,
                  std::string_view task = "") {
  const Experiment experiment(given.file, given.strategies, given.overrides, task);
  launch(given.launch, [&](World world) {
    // Ranks that this process forks share its config anyway.
    if (!world.has_own_launcher || world.spans_hosts()) {
      world.job.merge(identity_of(experiment));
      world.job["the command"] = given.command;
    }
    run_watched(world, timeouts_of(experiment), std::bind_front(command, std::cref(experiment)));
  });
}

void add_ema_flag(CLI::App& parser, bool& averages) {
  parser.add_flag("--ema", averages, "Use the moving average of the weights; see ema.decay");
}

void add_eval_command(CLI::App& app) {
  const auto averages = std::make_shared<bool>();
  const auto command = [averages](const Invocation& given) {
    on_all_ranks(given, [&](const Experiment& experiment, const World& world) {
      run_evaluation(experiment, world, *averages);
    });
  };
  add_ema_flag(*add_experiment_command(app, "eval", "Print the loss on the validation data",
                                       /*spans_hosts=*/true, command),
               *averages);
}

void add_task_command(CLI::App& app, const char* name, const char* summary) {
  const auto request = std::make_shared<TaskRequest>(name);
  const auto command = [request](const Invocation& given) {
    on_all_ranks(given, std::bind_front(run_task, *request), request->name);
  };
  CLI::App* parser = add_experiment_command(app, name, summary, /*spans_hosts=*/true, command);
  parser->add_option("--out", request->folder, "The folder to write")->required();
  add_ema_flag(*parser, request->averages);
  parser->footer(fmt::format("`runtime plugins MODEL` lists the keys of [{}].", name));
}

void add_verify_command(CLI::App& app) {
  const auto steps = std::make_shared<int>(3);
  add_experiment_command(
      app, "verify", "Compare this layout with one rank; exit 1 if they differ",
      /*spans_hosts=*/false,
      [steps](const Invocation& given) {
        verify(given, *steps, [](const std::string& lines) { std::cout << lines << std::flush; });
      })
      ->add_option("--steps", *steps, "The steps to compare")
      ->check(CLI::Range(1, INT_MAX))
      ->capture_default_str();
}

void add_plan_command(CLI::App& app) {
  const auto given = std::make_shared<Invocation>();
  const auto request = std::make_shared<PlanRequest>();
  CLI::App* parser =
      app.add_subcommand("plan", "Print the layout, memory and traffic per rank, without training");
  add_config(*parser, *given);
  parser
      ->add_option("--nproc", request->ranks,
                   "The ranks on each of --nnodes hosts, or without that in all")
      ->check(CLI::Range(1, INT_MAX));
  parser
      ->add_option("--nnodes", request->hosts,
                   "The job's hosts. Default: as many as take 8 GPUs each")
      ->check(CLI::Range(1, INT_MAX));
  parser
      ->add_option("--shape", request->shape,
                   "A sample's sizes in place of the dataset's: NAME=SIZE,...")
      ->delimiter(',')
      ->allow_extra_args(false);
  parser
      ->add_option("--memory", request->device_bytes,
                   "Of one device, such as 80GiB: list the layouts that fit")
      ->check(CLI::Range(1e6, 1e15))
      ->transform(CLI::AsNumberWithUnit(
          std::map<std::string, double>{
              {"MB", 1e6}, {"MiB", 1 << 20}, {"GB", 1e9}, {"GiB", 1 << 30}},
          CLI::AsNumberWithUnit::UNIT_REQUIRED));
  parser->callback([given, request] { print_plan(*given, *request); });
}

void add_check_command(CLI::App& app) {
  const auto given = std::make_shared<Invocation>();
  const auto plugin = std::make_shared<std::string>();
  CLI::App* parser = app.add_subcommand("check", "Run the conformance tests on a plugin");
  parser->add_option("PLUGIN.so", *plugin, "Its path, or an installed plugin's name")->required();
  add_overrides(*parser, *given);
  parser->add_option("--config", given->file,
                     "A small config to test it in, in place of the SDK's");
  parser->callback([given, plugin] { check_plugin(*plugin, *given); });
}

void add_export_command(CLI::App& app) {
  struct Arguments {
    std::string run, out;
    ExportOptions options;
    bool merges = false;
    std::vector<std::string> overrides;
  };
  const auto given = std::make_shared<Arguments>();
  CLI::App* parser = app.add_subcommand("export", "Write weights in the model's published format");
  parser->add_option("RUN_DIR", given->run, "A run's folder, or one checkpoint")->required();
  parser->add_option("OUT_DIR", given->out, "The folder to write")->required();
  parser->add_option("--dtype", given->options.dtype, "The weights' type")
      ->check(CLI::IsMember({"fp32", "bf16", "fp16"}))
      ->capture_default_str();
  parser
      ->add_option("--max-shard-size", given->options.max_shard_bytes,
                   "Larger models go into shards with an index. Default: 5GB")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true));
  add_ema_flag(*parser, given->options.averages);
  parser->add_flag("--overwrite", given->options.overwrites,
                   "Also replace a model's files that no export wrote, or that have changed since");
  CLI::Option* merge = parser->add_flag(
      "--merge", given->merges, "Of a LoRA run: the whole model, with the adapters added in");
  parser
      ->add_option("OVERRIDES", given->overrides,
                   "With --merge: KEY=VALUE, such as a moved model.from")
      ->needs(merge);
  parser->callback([given] {
    given->merges ? export_merged(given->run, given->overrides, given->out, given->options)
                  : export_weights(given->run, given->out, given->options);
  });
}

void add_doctor_command(CLI::App& app) {
  const auto given = std::make_shared<std::pair<DoctorOptions, LaunchFlags>>();
  CLI::App* parser = app.add_subcommand("doctor", "Check devices, kernels and collectives");
  parser->add_option("--device", given->first.device, "As run.device")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}))
      ->capture_default_str();
  parser->add_flag("--large", given->first.large,
                   "Check the GPU's kernels past 2^31 elements instead; it needs 48 GiB");
  add_nproc(*parser, given->second);
  add_host_flags(*parser, given->second);
  parser->callback([given] {
    launch(given->second, [&](const World& world) {
      run_watched(world, kDoctorTimeouts, std::bind_front(run_doctor, given->first));
    });
  });
}

void add_plugins_command(CLI::App& app) {
  const auto name = std::make_shared<std::optional<std::string>>();
  CLI::App* parser = app.add_subcommand("plugins", "List the plugins, or one plugin's options");
  CLI::Option* one = parser->add_option("NAME", *name, "A plugin's name, or the path of its .so");
  const CLI::Option* all =
      parser->add_flag("--reference", "Print every config key, in Markdown")->excludes(one);
  parser->callback(
      [name, all] { *all ? fmt::print("{}", config_reference()) : print_plugins(*name); });
}

void add_new_command(CLI::App& app) {
  const auto given = std::make_shared<std::pair<std::string, std::string>>();
  CLI::App* parser = app.add_subcommand("new", "Write a working plugin project into ./NAME");
  parser->add_option("KIND", given->first, "The kind of plugin")
      ->required()
      ->check(CLI::IsMember({"model", "strategy", "data"}));
  parser->add_option("NAME", given->second, "The name of the plugin and its folder")->required();
  parser->callback([given] { write_plugin_project(given->first, given->second); });
}

int run_command_line(int argc, char** argv) {
  CLI::App app("Trains models on one device or many, with the same result.", "runtime");
  app.set_version_flag(
      "--version", fmt::format("runtime {} (plugin ABI {}.{}, LibTorch {}, {})", RUNTIME_VERSION,
                               RT_ABI_MAJOR, RT_ABI_MINOR, TORCH_VERSION, cuda::build_kind()));
  app.require_subcommand(0, 1);
  app.failure_message([](const CLI::App* parser, const CLI::Error& error) {
    return printable(error.what()) + "\nRun with " + parser->get_help_ptr()->get_name() +
           " for more information.\n";
  });
  app.get_formatter()->enable_footer_formatting(false);
  add_experiment_command(app, "run", "Train, resuming if run.dir has a checkpoint",
                         /*spans_hosts=*/true,
                         [](const Invocation& given) { on_all_ranks(given, run_training); })
      ->footer(describe_host_options);
  add_eval_command(app);
  add_verify_command(app);
  add_plan_command(app);
  add_task_command(app, "sample", "Draw pictures or text from the run's newest checkpoint");
  add_task_command(app, "prepare", "Run the model's frozen encoders over the data, once");
  add_export_command(app);
  add_doctor_command(app);
  add_plugins_command(app);
  add_new_command(app);
  add_check_command(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : RT_BAD_INPUT;
  }
  if (!app.get_subcommands().empty()) return 0;
  std::cerr << app.help();
  return RT_BAD_INPUT;
}

}  // namespace
}  // namespace runtime

int main(int argc, char** argv) {
  try {
    runtime::log_to_console();
    std::signal(SIGXFSZ, SIG_IGN);  // a file past its limit is then an error that names it
    return runtime::run_command_line(argc, argv);
  } catch (...) {
    const runtime::Error error = runtime::current_error();
    spdlog::log(error.is_clean_stop() ? spdlog::level::info : spdlog::level::err, "{}",
                error.what());
    return error.exit_status();
  }
}
