// The limits that files of weights and manifests share. docs/limits.md lists them.
#pragma once

#include <string_view>

#include <string>
#include "base/file.h"
#include "base/shape.h"

namespace runtime {

constexpr size_t kMaxStoredRank = 64;

// These throw Damaged, with a message that opens with `path`.

// Before JSON is parsed, since each level costs far more memory than its one byte.
void check_nesting(std::string_view json, const fs::path& path);

// Afterwards the name can be a C string.
void check_tensor_name(const std::string& name, const fs::path& path);

// Afterwards no product of the sizes and a type's can overflow.
void check_tensor_shape(const std::string& name, const Shape& shape, const fs::path& path);

}  // namespace runtime
