// What the simulated GPU refuses; see docs/simulator.md.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <mutex>
#include <string>

namespace runtime::sim {

enum class Rule : uint8_t {
  kHostAccess,
  kMixedDevices,
  kMissingEvent,
  kEarlyFree,
  kUnfinishedCopy,
  kIllegalAddress,
  kDivergentWarp,
  kUnplannedWait,
  kRejectedArguments,
  kLateConnection,
  kDeadlock
};

constexpr int kViolationStatus = 70;

// Prints the message and ends the process. An exception could be caught, and cannot leave a
// destructor or a signal handler.
[[noreturn]] void report_violation(Rule rule, const std::string& message);

template <typename... Arguments>
[[noreturn]] void violate(Rule rule, fmt::format_string<Arguments...> format,
                          Arguments&&... arguments) {
  report_violation(rule, fmt::format(format, std::forward<Arguments>(arguments)...));
}

// Guards the clocks, the buffers and their histories.
std::unique_lock<std::recursive_mutex> lock_state();

}  // namespace runtime::sim
