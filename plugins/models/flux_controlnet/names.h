// These functions read a parameter from files that may use other names and layouts. Each returns an
// empty handle if the archive lacks the parameter.
#pragma once

#include <runtime/archive.hpp>

namespace flux {

// Takes a diffusers name, and also reads the original and NeMo formats. It serves ControlNets too.
rt::Tensor read_transformer(const rt::Archive& archive, const std::string& name);
// Takes a name from ae.safetensors, and also reads diffusers' format.
rt::Tensor read_vae(const rt::Archive& archive, const std::string& name);
rt::Tensor read_t5(const rt::Archive& archive, const std::string& name);
rt::Tensor read_clip(const rt::Archive& archive, const std::string& name);

// Returns whether published files may hold this tensor although the model does not read it.
bool is_unused(std::string_view stored_name);

}  // namespace flux
