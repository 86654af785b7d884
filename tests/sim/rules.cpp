#include "rules.h"

#include <unistd.h>

#include <array>

#include "gpus.h"
#include "steps.h"

namespace runtime::sim {

void report_violation(Rule rule, const std::string& message) {
  constexpr std::array kNames{"host access",     "mixed devices",   "missing event",
                              "early free",      "unfinished copy", "illegal address",
                              "divergent warp",  "unplanned wait",  "rejected arguments",
                              "late connection", "deadlock"};
  const std::string line =
      fmt::format("error: simulated GPU {}, {}: [{}] {}\n", own_gpu(), *current_place(),
                  kNames[static_cast<size_t>(rule)], message);
  std::ignore = write(STDERR_FILENO, line.data(), line.size());
  _exit(kViolationStatus);
}

std::unique_lock<std::recursive_mutex> lock_state() {
  static auto& mutex = *new std::recursive_mutex;  // tensors may outlive static destructors
  return std::unique_lock(mutex);
}

}  // namespace runtime::sim
