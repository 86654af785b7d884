// The params.json of Mistral's and Meta's own releases.
#pragma once

#include "keys/keys.h"

namespace vlm {

// The same network, as transformers' config.json would describe it.
keys::JsonConfig from_params(const keys::JsonConfig& params, const rt::Options& options);

}  // namespace vlm
