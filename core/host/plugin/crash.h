// A crash inside a plugin prints the plugin's name before the process ends.
#pragma once

#include "plugin/call.h"

namespace runtime {

// Installs the handlers on an alternate stack, since the crash may be a stack overflow.
void report_crashes_on_this_thread();
// Records the training thread's plugin call. A crash on a kernel's worker thread is attributed to
// it.
void note_running_plugin(const std::optional<CallSite>& site);

}  // namespace runtime
