// Maps parameter names to those in published files. This model uses the names that transformers 4
// saves for LLaVA.
#pragma once

#include <runtime/archive.hpp>

#include "config.h"

namespace vlm {

constexpr const char *kEncoder = "vision_tower", *kProjector = "multi_modal_projector",
                     *kDecoderPart = "language_model";
constexpr const char *kEmbedding = "model.embed_tokens.weight", *kHead = "lm_head.weight";

// Exports a LLaVA parameter under this model's name, and records the name that transformers 5 gives
// it after loading.
void name_as_llava(rt::ParameterSpec& spec);

// Returns an empty handle if the archive lacks the parameter.
rt::Tensor read_published(const Config& config, const rt::Archive& archive, const std::string& name,
                          const rt::Shape& shape);
// Returns whether published files may hold this tensor although the model does not read it.
bool is_unused(std::string_view stored_name);

}  // namespace vlm
