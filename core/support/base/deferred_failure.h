// A failure that leaves the training state intact, such as unreadable data or a failed write to a
// log, need not end the process at once. It is deferred until all ranks have finished the step and
// saved a checkpoint.
#pragma once

#include <functional>
#include <optional>

#include "base/error.h"

namespace runtime {

// The step loop calls this when it starts to check deferred_failure().
void start_deferring_failures();

// Runs `work` and returns whether it succeeded. An exception is stored for deferred_failure(), or
// rethrown if deferring has not started. Any thread may call this.
bool attempt_or_defer(const std::function<void()>& work);

// Returns the first deferred failure.
std::optional<Error> deferred_failure();

}  // namespace runtime
