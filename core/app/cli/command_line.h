#pragma once

namespace runtime {

// Parses the arguments and runs the command. Returns the exit status, or throws. The commands are
// defined in job_commands.cpp (such as `run`) and tool_commands.cpp.
int run_command_line(int argc, char** argv);

}  // namespace runtime
