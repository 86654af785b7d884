// Adds the arguments that several commands share.
#pragma once

#include <CLI/CLI.hpp>

#include "launch/launcher.h"

namespace runtime {

void add_nproc(CLI::App& parser, LaunchFlags& flags);
void add_node_flags(CLI::App& parser, LaunchFlags& flags);
void add_overrides(CLI::App& parser, Invocation& given);
void add_config(CLI::App& parser, Invocation& given);
void add_ema_flag(CLI::App& parser, bool& ema);
CLI::Option* add_best_flag(CLI::App& parser, bool& best);
// Adds a subcommand that takes a config and starts ranks.
CLI::App* add_experiment_command(CLI::App& app, const char* name, const char* summary,
                                 bool spans_nodes,
                                 const std::function<void(const Invocation&)>& command);

}  // namespace runtime
