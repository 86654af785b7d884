// The limits that files of weights and manifests share. docs/limits.md lists them.
#pragma once

#include <string_view>

#include <string>

#include "base/file.h"
#include "base/shape.h"

namespace runtime {

constexpr size_t kMaxStoredRank = 64;

// These throw Damaged, with a message that starts with `path`.

// Call this before parsing JSON, since each level of nesting costs far more memory than its one
// byte.
void check_nesting(std::string_view json, const fs::path& path);

// Checks that the name can be passed as a C string.
void check_tensor_name(const std::string& name, const fs::path& path);

// Checks that the tensor's size in bytes cannot overflow.
void check_tensor_shape(const std::string& name, const Shape& shape, const fs::path& path);

}  // namespace runtime
