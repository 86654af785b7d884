#include <spdlog/spdlog.h>
#include <torch/version.h>

#include <CLI/CLI.hpp>

#include "checkpoint/export.h"
#include "cli/launcher.h"
#include "cli/listing.h"
#include "config/experiment.h"
#include "doctor/doctor.h"
#include "report/log.h"
#include "train/commands.h"
#include "verify/verify.h"

namespace runtime {
namespace {

CLI::App* add_experiment_command(CLI::App& app, const char* name, const char* summary,
                                 const std::function<void(const Invocation&)>& command) {
  const auto given = std::make_shared<Invocation>();
  CLI::App* parser = app.add_subcommand(name, summary);
  parser->add_option("EXP.toml", given->file, "The experiment's config")->required();
  parser->add_option("OVERRIDES", given->overrides, "KEY=VALUE, such as train.steps=10");
  parser->add_option("--nproc", given->ranks, "Start this many local ranks")
      ->check(CLI::Range(1, kMaxLocalRanks));
  parser->add_option("--strategy", given->strategies,
                     "Replace the file's strategies: NAME[=SIZE],... or none");
  parser->callback([given, command] { command(*given); });
  return parser;
}

template <auto Command>
void on_all_ranks(const Invocation& given) {
  const Experiment experiment(given.file, given.strategies, given.overrides);
  launch(given.ranks, [&](const World& world) { Command(experiment, world); });
}

void add_verify_command(CLI::App& app) {
  const auto steps = std::make_shared<int>(3);
  add_experiment_command(app, "verify", "Compare this layout with one rank; exit 1 if they differ",
                         [steps](const Invocation& given) { verify(given, *steps); })
      ->add_option("--steps", *steps, "The steps to compare")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
}

void add_export_command(CLI::App& app) {
  struct Arguments {
    std::string run, out, dtype = "fp32";
  };
  const auto given = std::make_shared<Arguments>();
  CLI::App* parser = app.add_subcommand("export", "Write weights in the model's published format");
  parser->add_option("RUN_DIR", given->run, "A run's folder, or one checkpoint")->required();
  parser->add_option("OUT_DIR", given->out, "The folder to write")->required();
  parser->add_option("--dtype", given->dtype, "The weights' type")
      ->check(CLI::IsMember({"fp32", "bf16", "fp16"}))
      ->capture_default_str();
  parser->callback([given] { export_weights(given->run, given->out, given->dtype); });
}

void add_doctor_command(CLI::App& app) {
  const auto given = std::make_shared<std::pair<std::string, int>>("auto", 1);
  CLI::App* parser = app.add_subcommand("doctor", "Check devices, kernels and collectives");
  parser->add_option("--device", given->first, "As run.device")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}))
      ->capture_default_str();
  parser->add_option("--nproc", given->second, "Start this many local ranks")
      ->check(CLI::Range(1, kMaxLocalRanks));
  parser->callback([given] {
    launch(given->second, [&](const World& world) { run_doctor(given->first, world); });
  });
}

void add_plugins_command(CLI::App& app) {
  const auto name = std::make_shared<std::optional<std::string>>();
  CLI::App* parser = app.add_subcommand("plugins", "List the plugins, or one plugin's options");
  parser->add_option("NAME", *name, "A plugin's name, or the path of its .so");
  parser->callback([name] { print_plugins(*name); });
}

int run_command_line(int argc, char** argv) {
  CLI::App app("Trains models on one device or many, with the same result.", "runtime");
  app.set_version_flag(
      "--version",
      fmt::format("runtime {} (plugin ABI {}.{}, LibTorch {}, {})", RUNTIME_VERSION, RT_ABI_MAJOR,
                  RT_ABI_MINOR, TORCH_VERSION, RUNTIME_WITH_CUDA ? "CUDA" : "CPU only"));
  app.require_subcommand(0, 1);
  app.get_formatter()->enable_footer_formatting(false);
  add_experiment_command(app, "run", "Train", on_all_ranks<run_training>)
      ->footer(describe_host_options);
  add_experiment_command(app, "eval", "Print the loss on the validation data",
                         on_all_ranks<run_evaluation>);
  add_verify_command(app);
  add_export_command(app);
  add_doctor_command(app);
  add_plugins_command(app);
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
    return runtime::run_command_line(argc, argv);
  } catch (...) {
    const runtime::Error error = runtime::current_error();
    spdlog::error("{}", error.what());
    return error.exit_status();
  }
}
