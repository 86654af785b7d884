// Reading a tensor by our name for it, from files that may have other names and layouts. Each gives
// an empty handle if the archive lacks it.
#pragma once

#include <runtime/archive.hpp>

namespace flux {

// Ours are diffusers' names; the original's and NeMo's are read too. Also for a ControlNet.
rt::Tensor read_transformer(const rt::Archive& archive, const std::string& name);
// Ours are those of ae.safetensors; diffusers' are read too.
rt::Tensor read_vae(const rt::Archive& archive, const std::string& name);
rt::Tensor read_t5(const rt::Archive& archive, const std::string& name);
rt::Tensor read_clip(const rt::Archive& archive, const std::string& name);

// Whether published files may have this tensor though nothing reads it.
bool is_unused(std::string_view stored_name);

}  // namespace flux
