// A crash inside a plugin names it before the process ends.
#pragma once

#include "plugin/call.h"

namespace runtime {

// Gives the thread a stack for the report, since the crash may be that its own ran out.
void report_crashes_on_this_thread();
// What the training thread is in. A crash on a thread that a kernel started is put down to that.
void note_running_plugin(const std::optional<CallSite>& site);

}  // namespace runtime
