#include "cli/command_line.h"

#include <torch/version.h>

#include <CLI/CLI.hpp>

#include <fmt/ranges.h>
#include <runtime/abi.h>

#include "base/error.h"
#include "base/escape.h"
#include "base/paths.h"
#include "cli/commands.h"
#include "device/cuda.h"

namespace runtime {

namespace {

// Says what was probably meant by an argument that no option takes.
std::string advice(const CLI::App& app, const CLI::Error& error) {
  if (dynamic_cast<const CLI::ExtrasError*>(&error) == nullptr) return "";
  if (!app.get_subcommands().empty())
    return "\nSettings are written as SECTION.KEY=VALUE, such as optimizer.lr=1e-4.";
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  return fmt::format("\nThe commands are: {}.", fmt::join(names, ", "));
}

}  // namespace

int run_command_line(int argc, char** argv) {
  CLI::App app("Trains models on one device or many, with the same result.", "runtime");
  app.set_version_flag(
      "--version", fmt::format("runtime {} (plugin ABI {}.{}, LibTorch {}, {})", RUNTIME_VERSION,
                               RT_ABI_MAJOR, RT_ABI_MINOR, TORCH_VERSION, cuda::build_kind()));
  app.add_flag_callback(
      "--share-dir",
      [] {
        fmt::print("{}\n", share_folder().string());
        throw CLI::Success();
      },
      "Print the folder that holds the shipped configs, data, docs and examples");
  app.require_subcommand(0, 1);
  app.failure_message([](const CLI::App* parser, const CLI::Error& error) {
    return printable(error.what()) + advice(*parser, error) + "\nRun with " +
           parser->get_help_ptr()->get_name() + " for more information.\n";
  });
  app.get_formatter()->enable_footer_formatting(false);
  add_job_commands(app);
  add_tool_commands(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : RT_BAD_INPUT;
  }
  if (!app.get_subcommands().empty()) return 0;
  std::cerr << app.help();
  return RT_BAD_INPUT;
}

}  // namespace runtime
