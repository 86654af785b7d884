// A different experiment never continues an old one, unless checkpoint.allow_changes says so.
#pragma once

#include "checkpoint/manifest.h"
#include "run/job.h"

namespace runtime {

struct Change {
  std::string key;  // the setting that allows it
  std::string description;
};

Change changed_value(const std::string& key, const std::string& before, const std::string& after);

// All that would make the run that `now` describes compute other results than `stored` did.
std::vector<Change> find_changes(const Manifest& stored, const Manifest& now, const Job& job);
// The part of that which also matters to commands that only use the weights.
std::vector<Change> changed_frozen_configs(const Manifest& stored, const StoredSources& now);

// Refuses those that are not allowed, and logs the others.
void check_allowed(const std::vector<Change>& changes, const Patterns& allowed,
                   const fs::path& checkpoint);

// Refuses a pattern of checkpoint.allow_changes that matches no setting.
void check_allowed_patterns(const Experiment& experiment);

}  // namespace runtime
