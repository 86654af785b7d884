// A run resumes only with unchanged settings and inputs, except as checkpoint.allow_changes allows.
#pragma once

#include "checkpoint/manifest.h"
#include "run/job.h"

namespace runtime {

struct Change {
  std::string key;  // the key to list in checkpoint.allow_changes
  std::string description;
};

Change changed_value(const std::string& key, const std::string& before, const std::string& after);

// Returns every change from `stored` to `now` that would alter the run's results.
std::vector<Change> find_changes(const Manifest& stored, const Manifest& now, const Job& job);
// Returns only the changes that also affect commands that just load the weights.
std::vector<Change> changed_frozen_configs(const Manifest& stored, const StoredSources& now);

// Throws if a change is not allowed, and logs the allowed ones.
void check_allowed(const std::vector<Change>& changes, const Patterns& allowed,
                   const fs::path& checkpoint);

// Throws if a pattern in checkpoint.allow_changes matches no setting.
void check_allowed_patterns(const Experiment& experiment);

}  // namespace runtime
