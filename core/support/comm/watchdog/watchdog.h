#pragma once

#include <functional>

#include "comm/store.h"

namespace runtime {

// Joins the other ranks, and runs `work` with world.meeting set. If any rank fails, dies or keeps
// the others waiting past a timeout, every rank ends through world.abort, with one message that
// names the cause. A clean stop, with a status above 128, is thrown as it is.
void run_with_watchdog(World world, Timeouts timeouts,
                       const std::function<void(const World&)>& work);

}  // namespace runtime
