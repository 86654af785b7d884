// Reads the params.json of Mistral's and Meta's original releases.
#pragma once

#include "keys/keys.h"

namespace vlm {

// Returns the equivalent config.json of transformers.
keys::JsonConfig from_params(const keys::JsonConfig& params, const rt::Options& options);

}  // namespace vlm
