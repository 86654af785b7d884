// Which of a repository's files a name stands for.
#pragma once

#include <functional>
#include <vector>

#include "base/file.h"
#include "hf/listing.h"

namespace runtime::hub {

enum class Weights { kNeeded, kLeftOut };

// The configs and tokenizer files of the folder `path`, then the weights that an Archive would
// read there; for a diffusers pipeline, those of each part. A `path` that is a file takes the place
// of its folder's weights. `local` gives a copy of a file that must be read for this.
std::vector<std::string> select_files(const Listing& listing, const std::string& path,
                                      Weights weights,
                                      const std::function<fs::path(const std::string&)>& local);

}  // namespace runtime::hub
