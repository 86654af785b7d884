#include <fmt/format.h>

#include <climits>
#include <iostream>

#include "check/check.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/listing.h"
#include "cli/reference.h"
#include "cli/scaffold.h"
#include "comm/watchdog/watchdog.h"
#include "doctor/doctor.h"
#include "export/export.h"
#include "export/merge.h"
#include "plan/plan.h"
#include "verify/verify.h"

namespace runtime {
namespace {

constexpr Timeouts kDoctorTimeouts{300, 300};

void add_verify_command(CLI::App& app) {
  const auto steps = std::make_shared<int>(3);
  add_experiment_command(
      app, "verify", "Check that this parallel layout matches one rank; exit with 1 if it does not",
      /*spans_nodes=*/false,
      [steps](const Invocation& given) {
        verify(given, *steps, [](const std::string& lines) { std::cout << lines << std::flush; });
      })
      ->add_option("--steps", *steps, "The number of steps to compare. Default: 3")
      ->option_text("N")
      ->check(CLI::Range(1, INT_MAX));
}

void add_plan_command(CLI::App& app) {
  const auto given = std::make_shared<Invocation>();
  const auto request = std::make_shared<PlanRequest>();
  CLI::App* parser = app.add_subcommand(
      "plan", "Estimate the memory, the communication and the speed, without training");
  add_config(*parser, *given);
  parser
      ->add_option("--nproc", request->ranks,
                   "The total number of ranks, or the ranks per node if --nnodes is given")
      ->option_text("N")
      ->check(CLI::Range(1, INT_MAX));
  parser
      ->add_option("--nnodes", request->nodes,
                   "The number of nodes. Default: enough nodes of 8 GPUs each")
      ->option_text("N")
      ->check(CLI::Range(1, INT_MAX));
  parser->add_option("--shape", request->shape, "Override the sizes of a sample: NAME=SIZE,...")
      ->delimiter(',')
      ->allow_extra_args(false);
  for (const auto& [flag, value, help] :
       {std::tuple("--tflops", &request->tflops,
                   "The TFLOP/s that one device sustains over a step. Default: 400"),
        std::tuple("--node-bandwidth", &request->node_bandwidth,
                   "The GB/s that one rank can send within its node. Default: 300"),
        std::tuple("--network-bandwidth", &request->network_bandwidth,
                   "The GB/s that one rank can send to other nodes. Default: 40")})
    parser->add_option(flag, *value, help)->option_text("RATE")->check(CLI::Range(1e-6, 1e9));
  parser
      ->add_option("--memory", request->device_bytes,
                   "The memory of one device, such as 80GiB. Also lists the layouts that fit")
      ->option_text("SIZE")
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
  parser->add_option("PLUGIN.so", *plugin, "The plugin's path, or an installed plugin's name")
      ->required();
  add_overrides(*parser, *given);
  parser->add_option("--config", given->file,
                     "A small config to test the plugin with, instead of the built-in one");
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
  parser->add_option("OUT_DIR", given->out, "The output folder")->required();
  parser->add_option("--dtype", given->options.dtype, "The dtype of the exported weights")
      ->check(CLI::IsMember({"fp32", "bf16", "fp16"}))
      ->capture_default_str();
  parser
      ->add_option("--max-shard-size", given->options.max_shard_bytes,
                   "Split larger models into shards of this size, with an index. Default: 5GB")
      ->option_text("SIZE")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true));
  add_ema_flag(*parser, given->options.ema);
  CLI::Option* best = add_best_flag(*parser, given->options.best);
  parser
      ->add_option("--metric", given->options.metric,
                   "The metric for --best, such as accuracy. Default: checkpoint.best_metric")
      ->option_text("NAME")
      ->needs(best);
  parser->add_flag(
      "--overwrite", given->options.overwrites,
      "Replace model files in OUT_DIR even if they were edited or did not come from an export");
  CLI::Option* merge = parser->add_flag(
      "--merge", given->merges,
      "Merge a LoRA run's adapters into the base weights, and export the full model");
  parser
      ->add_option("OVERRIDES", given->overrides,
                   "Config overrides for --merge as KEY=VALUE, such as a new path for model.from")
      ->needs(merge);
  parser->callback([given] {
    given->merges ? export_merged(given->run, given->overrides, given->out, given->options)
                  : export_weights(given->run, given->out, given->options);
  });
}

void add_doctor_command(CLI::App& app) {
  const auto given = std::make_shared<std::pair<DoctorOptions, LaunchFlags>>();
  CLI::App* parser = app.add_subcommand("doctor", "Check devices, kernels and collectives");
  parser->add_option("--device", given->first.device, "The device to check, as in run.device")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}))
      ->capture_default_str();
  parser->add_flag("--large", given->first.large,
                   "Check the GPU kernels on tensors of over 2^31 elements instead. Needs 48 GiB");
  add_nproc(*parser, given->second);
  add_node_flags(*parser, given->second);
  parser->callback([given] {
    launch(given->second, [&](const World& world) {
      run_with_watchdog(world, kDoctorTimeouts, std::bind_front(run_doctor, given->first));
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
      ->check(CLI::IsMember({"model", "strategy", "data", "logger"}));
  parser->add_option("NAME", given->second, "The name of the plugin and its folder")->required();
  parser->callback([given] { write_plugin_project(given->first, given->second); });
}

}  // namespace

void add_tool_commands(CLI::App& app) {
  add_export_command(app);
  add_verify_command(app);
  add_plan_command(app);
  add_doctor_command(app);
  add_plugins_command(app);
  add_new_command(app);
  add_check_command(app);
}

}  // namespace runtime
