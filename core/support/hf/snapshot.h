// Resolves a Hub name to a local copy in the cache.
#pragma once

#include "config/hub_name.h"
#include "hf/selection.h"

namespace runtime::hub {

// Returns the commit that the name's revision points to. If the Hub is unavailable, it returns the
// cached commit.
std::string current_commit(const Name& name);
// Returns whether the cache maps the name's revision to `commit`.
bool was_at(const Name& name, const std::string& commit);

// Downloads the files of `name` at `commit` that the cache lacks, and returns their path in the
// cache. The cache then maps the name's revision to that commit.
fs::path fetch(const Name& name, const std::string& commit, Weights weights);

}  // namespace runtime::hub
