// Lists the tensors of a source, for models that copy unused ones into their exports.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace keys {

using Shapes = std::map<std::string, std::vector<int64_t>>;

// Returns the shapes in published weights or in a checkpoint. The result is empty if they cannot be
// read, since `runtime plan` needs no weights and loading reports the cause.
Shapes stored_shapes(const std::filesystem::path& source);

}  // namespace keys
