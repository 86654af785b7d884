// What the configs of transformers and of diffusers have in common, whatever the network.
#pragma once

#include "keys/keys.h"

namespace keys {

// Each is a reader's last call: Stored::refuse_unknown, with the library's own harmless keys.
void finish_transformers(const JsonConfig& stored, std::string_view harmless = "");
void finish_diffusers(const JsonConfig& stored, std::string_view harmless = "");

// The "text_config" or the "vision_config" of a whole CLIP.
JsonConfig clip_part(const JsonConfig& whole, const std::string& name);

}  // namespace keys
