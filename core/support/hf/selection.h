// Chooses which of a repository's files to download for a name.
#pragma once

#include <functional>
#include <vector>

#include "base/file.h"
#include "remote/hub/listing.h"

namespace runtime::hub {

enum class Weights { kNeeded, kLeftOut };

// Returns the configs and tokenizer files of the folder `path`, then the weights that an Archive
// would read there. For a diffusers pipeline, it returns those of each component. If `path` is a
// file, it replaces its folder's weights. `local` returns a local copy of a file that must be read
// to decide.
std::vector<std::string> select_files(const Listing& listing, const std::string& path,
                                      Weights weights,
                                      const std::function<fs::path(const std::string&)>& local);

}  // namespace runtime::hub
