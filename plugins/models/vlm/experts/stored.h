// The parameters of experts have the names and shapes that transformers 5 gives them in memory.
// Published files hold them in other forms.
#pragma once

#include <runtime/archive.hpp>

#include "config.h"

namespace vlm {

// These are relative to a block.
constexpr const char *kRouter = "mlp.gate.weight",
                     *kRouterBias = "mlp.gate.e_score_correction_bias";
constexpr const char *kGateAndUp = "mlp.experts.gate_up_proj", *kDown = "mlp.experts.down_proj";

// If the parameter belongs to a mixture, makes exports hold it as the family's published files do.
void choose_stored_form(const DecoderConfig& sizes, rt::ParameterSpec& spec);

// Returns whether the parameter is a router's or a stack of experts.
bool is_of_mixture(std::string_view name);
// Each returns an empty handle if the archive lacks the tensor.
rt::Tensor read_mixture(const DecoderConfig& sizes, const rt::Archive& archive,
                        const std::string& name);
rt::Tensor read_expert(const DecoderConfig& sizes, const rt::Archive& archive,
                       const std::string& stack, int32_t part);

}  // namespace vlm
