// Reads and exports the files of LLaVA's image processors.
#pragma once

#include "llava/config.h"

namespace vlm {

// Derives the settings from the encoder's type, the files beside its weights, and [model].
rt::chat::ImageSettings image_settings(const LlavaConfig& config);

void export_llava_processor(rt::Model& model, const LlavaConfig& config,
                            const rt::chat::ImageSettings& images, const std::string& image_token);

}  // namespace vlm
