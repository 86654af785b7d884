// Copies a model from a URL into the cache, since models read their configs from a local folder,
// and each rank maps the weights.
#pragma once

#include "hf/selection.h"

namespace runtime::hub {

// Takes the files that a name on the Hub would, and returns their local path. A checkpoint's rank
// files stay where they are, so that each rank reads only its own pieces.
fs::path copy_of_url(const std::string& url, Weights weights);

}  // namespace runtime::hub
