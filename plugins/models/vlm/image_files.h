// Reads and exports the files of transformers' image processors.
#pragma once

#include <runtime/kit/chat/settings.hpp>

#include "config.h"

namespace vlm {

// Derives the settings from the encoder's type, the files beside its weights, and [model].
rt::chat::ImageSettings image_settings(const Config& config);

void export_processor(rt::Model& model, const Config& config, const rt::chat::ImageSettings& images,
                      const std::string& image_token);

}  // namespace vlm
