// The files of transformers' image processors.
#pragma once

#include "config.h"
#include "vlm_inputs/settings.h"

namespace vlm {

// From the encoder's kind, the files beside its weights, and [model].
vlm_inputs::ImageSettings image_settings(const Config& config);

void export_processor(rt::Model& model, const Config& config,
                      const vlm_inputs::ImageSettings& images, const std::string& image_token);

}  // namespace vlm
