// Reads the two layouts in which ESM-2 is published: transformers' and NVIDIA's.
#pragma once

#include <runtime/archive.hpp>

#include "config.h"
#include "keys/shapes.h"

namespace esm2 {

// `name` is the transformers name. Returns an empty handle if the archive lacks the parameter.
rt::Tensor import_tensor(const rt::Archive& archive, const Config& config, const std::string& name);

// Returns the source's tensors that training does not use but an export keeps, by transformers'
// names.
keys::Shapes carried_tensors(const Config& config, const std::string& source);

// Returns whether neither training nor an export needs this stored tensor.
bool is_unused(std::string_view stored_name);

std::vector<float> rotary_frequencies(const Config& config);

}  // namespace esm2
