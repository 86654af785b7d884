// Maps parameter names to those in published files. A name is its component's, followed by the
// name that transformers 4 saves within that component.
#pragma once

#include <runtime/archive.hpp>

#include "config.h"

namespace vlm {

constexpr const char *kEncoder = "vision_tower", *kProjector = "multi_modal_projector",
                     *kDecoderPart = "language_model";
constexpr const char *kEmbedding = "model.embed_tokens.weight", *kHead = "lm_head.weight";

// Returns the name that transformers 5 gives a vision-language model's parameter after loading it.
std::string loaded_name(const std::string& name);

// Reads from a full model as transformers 4 or 5 saves it, or from one of its parts.
rt::Tensor read_any_spelling(const rt::Archive& archive, const std::string& name);

// If `declared` belongs to the queries or the keys, reorders each head's rows from interleaved
// rotary pairs to two halves.
rt::Tensor in_rotary_halves(const rt_parameter& declared, const rt::Tensor& stored,
                            int64_t head_size);

// Returns an empty handle if the archive lacks the parameter.
rt::Tensor read_published(const Config& config, const rt::Archive& archive,
                          const rt_parameter& declared);
// Returns whether published files may hold this tensor although the model does not read it.
bool is_unused(std::string_view stored_name);

}  // namespace vlm
