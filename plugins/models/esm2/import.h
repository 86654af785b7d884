// Reading the layouts in which ESM-2 is published: transformers' and NVIDIA's.
#pragma once

#include <runtime/archive.hpp>

#include "config.h"

namespace esm2 {

// `name` is transformers'. The handle is empty if the archive lacks the parameter.
rt::Tensor import_tensor(const rt::Archive& archive, const Config& config, const std::string& name);

// Stored tensors that a masked language model has no use for.
bool is_unused(std::string_view stored_name);

std::vector<float> rotary_frequencies(const Config& config);

}  // namespace esm2
