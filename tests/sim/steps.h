// What the training thread is doing, as the host's spans tell it: the rule on waits, and the counts
// of each step.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace runtime::sim {

// Such as "step 3, forward layer.0".
using Place = std::shared_ptr<const std::string>;
const Place& current_place();

bool is_in_step();
// In this process, so a resumed run starts at 1 again.
int64_t steps_begun();
// Whether an event that was recorded at that count is of an earlier step, and this step has queued
// work that keeps the device busy while the host waits for it.
bool is_one_step_late(int64_t recorded_at);

// The host is about to block on the device. From a process's second step on, that is a violation
// unless it `is_planned` or happens within a Span whose first words are "planned wait for".
void note_wait(std::string_view cause, bool is_planned = false);

struct Counts {
  std::map<std::string_view, int64_t> launches, bytes;  // by operator or kernel
  int64_t copies_to_device, copies_to_host, waits, collectives;
  int64_t bytes_to_device, bytes_to_host, bytes_in_collectives;
};

// Of the step that this thread is in.
Counts& counts();

}  // namespace runtime::sim
