#include "cli/arguments.h"

#include <climits>

namespace runtime {

void add_nproc(CLI::App& parser, LaunchFlags& flags) {
  parser
      .add_option("--nproc", flags.ranks, "The number of ranks (processes) to start on this node")
      ->option_text("N")
      ->check(CLI::Range(1, kMaxLocalRanks));
}

void add_node_flags(CLI::App& parser, LaunchFlags& flags) {
  constexpr int kMaxNodes = 1 << 20;
  parser.add_option("--nnodes", flags.nodes, "The number of nodes in the job")
      ->option_text("N")
      ->check(CLI::Range(1, kMaxNodes));
  parser.add_option("--node-rank", flags.node_rank, "This node's index, from 0")
      ->option_text("N")
      ->check(CLI::Range(0, kMaxNodes));
  parser.add_option("--master-addr", flags.master, "The hostname or IP address of node 0")
      ->option_text("ADDRESS");
  parser.add_option("--master-port", flags.port, "The port that node 0 listens on")
      ->option_text("PORT")
      ->check(CLI::Range(1, UINT16_MAX));
  parser
      .add_option("--max-restarts", flags.max_restarts,
                  "After a failure, restart from the last checkpoint up to this many times")
      ->option_text("N")
      ->check(CLI::Range(0, INT_MAX));
}

void add_overrides(CLI::App& parser, Invocation& given) {
  parser.add_option("OVERRIDES", given.overrides,
                    "Config overrides as KEY=VALUE, such as train.steps=10");
}

void add_config(CLI::App& parser, Invocation& given) {
  parser.add_option("EXP.toml", given.file, "The experiment's config file")->required();
  add_overrides(parser, given);
  parser
      .add_option("--strategy", given.strategies,
                  "Replace the config's parallelism strategies: NAME[=SIZE],... (such as "
                  "fsdp,tp=2) or none")
      ->option_text("LIST");
}

void add_ema_flag(CLI::App& parser, bool& ema) {
  parser.add_flag("--ema", ema, "Use the EMA weights of a run that set ema.decay");
}

CLI::Option* add_best_flag(CLI::App& parser, bool& best) {
  return parser.add_flag("--best", best,
                         "Use the checkpoint with the best validation result, not the newest");
}

CLI::App* add_experiment_command(CLI::App& app, const char* name, const char* summary,
                                 bool spans_nodes,
                                 const std::function<void(const Invocation&)>& command) {
  const auto given = std::make_shared<Invocation>();
  given->command = name;
  CLI::App* parser = app.add_subcommand(name, summary);
  add_config(*parser, *given);
  add_nproc(*parser, given->launch);
  if (spans_nodes) add_node_flags(*parser, given->launch);
  parser->callback([given, command] { command(*given); });
  return parser;
}

}  // namespace runtime
