#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/file.h"

namespace runtime {

// Summarises the event logs of all ranks of a recorded run.
struct EventLogs {
  struct StepResult {
    double loss = 0, grad_norm = 0;
    std::set<std::pair<int64_t, std::string>> samples;  // position and checksum
    std::map<std::string, std::string> pieces;          // checksums, by parameter and box
    std::string unequal_copies;                         // the first parameter whose replicas differ
  };

  EventLogs(const fs::path& run_folder, int ranks);

  std::map<int64_t, StepResult> steps;
  int64_t collectives = 0;  // that rank 0 took part in
  // Describes the first collective on which a group's members, or a sender and receiver, disagree.
  std::optional<std::string> disagreement;
};

}  // namespace runtime
