#pragma once

#include <functional>

#include "comm/store.h"

namespace runtime {

// Joins the other ranks, and runs `work` with world.store set. If any rank fails, dies or keeps the
// others waiting past a timeout, every rank exits through world.abort, with one message that names
// the cause. A clean stop, whose status is above 128, is rethrown unchanged.
void run_with_watchdog(World world, Timeouts timeouts,
                       const std::function<void(const World&)>& work);

}  // namespace runtime
