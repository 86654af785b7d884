// Handles the keys that all configs of transformers or of diffusers share.
#pragma once

#include "keys/keys.h"

namespace keys {

// A reader calls one of these last. Each refuses unknown keys, except the library's harmless ones.
void finish_transformers(const JsonConfig& stored, std::string_view harmless = "");
void finish_diffusers(const JsonConfig& stored, std::string_view harmless = "");

// Returns the "text_config" or the "vision_config" of a full CLIP config.
JsonConfig clip_part(const JsonConfig& whole, const std::string& name);

}  // namespace keys
