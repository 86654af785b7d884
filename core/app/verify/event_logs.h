#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/file.h"

namespace runtime {

// What the event logs of all the ranks of a recorded run say.
struct EventLogs {
  struct StepResult {
    double loss = 0, grad_norm = 0;
    std::set<std::pair<int64_t, std::string>> samples;  // position and checksum
    std::map<std::string, std::string> pieces;          // checksums, by parameter and box
    std::string unequal_copies;                         // the first parameter that has any
  };

  EventLogs(const fs::path& run_folder, int ranks);

  std::map<int64_t, StepResult> steps;
  int64_t collectives = 0;  // that rank 0 took part in
  // The first place where the members of a group, or a sender and its receiver, disagree.
  std::optional<std::string> disagreement;
};

}  // namespace runtime
