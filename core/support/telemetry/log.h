#pragma once

#include "base/file.h"

namespace runtime {

// Log lines go to standard error; standard output carries only results.
void log_to_console();

// Makes only rank 0 log to the console, since the other ranks would repeat its lines. Errors are
// still shown.
void log_as_rank(int rank, int local_rank);
bool is_first_on_node();

// Shows a line on the console of each node's first rank, since each node may have its own.
void log_on_each_node(const std::string& message);

// Shows a warning on the console from any rank, for a problem that only that rank sees.
void warn_from_any_rank(const std::string& message);

// Starts logging to a file, which also gets the lines that were logged so far.
void log_to_file(const fs::path& file);

// Returns whether standard error is a terminal that can redraw a line.
bool console_is_terminal();

}  // namespace runtime
