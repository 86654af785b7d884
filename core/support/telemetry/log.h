#pragma once

#include "base/file.h"

namespace runtime {

// Log lines go to standard error; standard output carries only results.
void log_to_console();

// From here on the console shows rank 0 alone, since the others would repeat it.
void log_as_rank(int rank);

// For what only one rank sees.
void warn_from_any_rank(const std::string& message);

// The file also gets the lines that were logged so far.
void log_to_file(const fs::path& file);

// Whether standard error is a terminal that can redraw a line.
bool console_is_terminal();

}  // namespace runtime
