// Settings that name a model on the Hugging Face Hub. docs/hub.md has the rules.
#pragma once

#include "config/section.h"

namespace runtime {

enum class HubFiles { kAll, kWithoutWeights };

// Replaces each such value by a local copy, which it downloads if need be. Without weights, a value
// that names a file of weights becomes a path that may not exist, beside its config.
void resolve_hub_names(Section& settings, HubFiles files);

struct HubCommit {
  std::string hash;
  bool is_kept = false;  // from `earlier`, so the branch may have moved on
};

// The two halves of resolve_hub_names, for one of `settings.hub_values()`. `earlier` is what a run
// has recorded for the key; its commit stays, unless the name now asks for something else.
HubCommit choose_commit(const Section& settings, const std::string& key,
                        const std::string& earlier = "");
void fetch_copy(Section& settings, const std::string& key, const HubCommit& commit, HubFiles files);
// The key's name, with that commit as its revision.
std::string pinned_name(const Section& settings, const std::string& key, const std::string& commit);

}  // namespace runtime
