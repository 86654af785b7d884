#pragma once

namespace runtime {

// Parses the arguments and runs the command. Returns the exit status, or throws.
int run_command_line(int argc, char** argv);

}  // namespace runtime
