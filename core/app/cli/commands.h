#pragma once

#include <CLI/CLI.hpp>

namespace runtime {

// Adds the commands that run a model on all ranks of a job: run, eval, sample and prepare.
void add_job_commands(CLI::App& app);
// Adds all other commands.
void add_tool_commands(CLI::App& app);

}  // namespace runtime
