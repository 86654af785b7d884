// Settings that name a model on the Hugging Face Hub or at a URL. docs/hub.md has the rules.
#pragma once

#include "config/section.h"

namespace runtime {

enum class HubFiles { kAll, kWithoutWeights };

// Replaces each name or URL with the path of a local copy, and downloads it if needed. With
// kWithoutWeights, the name of a weights file becomes a path beside its config, where the file may
// not exist.
void resolve_hub_names(Section& settings, HubFiles files);

struct HubCommit {
  std::string hash;      // "none" for a URL
  bool is_kept = false;  // from `earlier`, so the branch may have moved on
};

// These are the two steps of resolve_hub_names, for one of `settings.hub_values()`. `earlier` is
// the name that a run recorded for the key. Its commit is kept unless the setting now names another
// repository or revision.
HubCommit choose_commit(const Section& settings, const std::string& key,
                        const std::string& earlier = "");
void fetch_copy(Section& settings, const std::string& key, const HubCommit& commit, HubFiles files);
// Returns the key's name, with that commit as its revision.
std::string pinned_name(const Section& settings, const std::string& key, const std::string& commit);

}  // namespace runtime
