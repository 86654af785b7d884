// The event log: one JSON line for each unit and collective of this rank. docs/strategies.md lists
// the events. Only the training thread writes to it.
#pragma once

#include <initializer_list>
#include <utility>

#include "base/file.h"
#include "config/value.h"

namespace runtime {

fs::path event_log_path(const fs::path& run_folder, int rank);
void open_event_log(const fs::path& path);
bool logs_events();

// Later events carry this step number.
void set_event_step(int64_t step);
// Does nothing unless the log is open.
void log_event(const char* event, std::initializer_list<std::pair<const char*, Value>> fields);

// Returns the bytes that this process has written to files and sockets, excluding the event log.
int64_t bytes_written();

}  // namespace runtime
