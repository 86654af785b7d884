// LLaVA (Liu et al., 2023): an MLP projects an image encoder's features into any decoder.
#pragma once

#include "llava/config.h"

namespace vlm {

// Returns null if neither the files nor [model] name an encoder.
std::unique_ptr<Vision> make_llava(const Config& config);

}  // namespace vlm
