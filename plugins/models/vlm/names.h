// The names of published files. Ours are those that transformers 4 saves for LLaVA.
#pragma once

#include <runtime/archive.hpp>

#include "config.h"

namespace vlm {

constexpr const char *kEncoder = "vision_tower", *kProjector = "multi_modal_projector",
                     *kDecoderPart = "language_model";
constexpr const char *kEmbedding = "model.embed_tokens.weight", *kHead = "lm_head.weight";

// A parameter of a LLaVA is exported under our name, and transformers 5 renames it once it is
// loaded.
void name_as_llava(rt::ParameterSpec& spec);

// Empty if the archive lacks it.
rt::Tensor read_published(const Config& config, const rt::Archive& archive, const std::string& name,
                          const rt::Shape& shape);
// Whether published files may have this tensor though nothing reads it.
bool is_unused(std::string_view stored_name);

}  // namespace vlm
