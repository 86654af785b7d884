// Which tensors a source has, for models that carry unused ones over to their exports.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace keys {

using Shapes = std::map<std::string, std::vector<int64_t>>;

// Of published weights or of a checkpoint. It is empty if they cannot be read: `runtime plan`
// needs no weights, and loading them reports the cause.
Shapes stored_shapes(const std::filesystem::path& source);

}  // namespace keys
