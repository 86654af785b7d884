// A failure that leaves the training state sound, such as unreadable data or a full disk under a
// log, need not end the process at once. It waits until all ranks have finished the step and saved.
#pragma once

#include <functional>
#include <optional>

#include "base/error.h"

namespace runtime {

// The step loop calls this once it will look at deferred_failure().
void start_deferring_failures();

// Runs `work`, on any thread, and says whether it succeeded. What it throws is kept for
// deferred_failure(), or passed on if deferring has not started.
bool attempt_or_defer(const std::function<void()>& work);

// The first one that was kept.
std::optional<Error> deferred_failure();

}  // namespace runtime
