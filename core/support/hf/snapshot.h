// From a name to a local copy, by way of the cache.
#pragma once

#include "config/hub_name.h"
#include "hf/selection.h"

namespace runtime::hub {

// What the name's revision stands for now, or when the Hub was last asked if it cannot be.
std::string current_commit(const Name& name);
// Whether that was `commit` then.
bool was_at(const Name& name, const std::string& commit);

// Downloads what the cache lacks of the name at `commit`, and gives its path there. The name's
// revision then stands for that commit in the cache.
fs::path fetch(const Name& name, const std::string& commit, Weights weights);

}  // namespace runtime::hub
