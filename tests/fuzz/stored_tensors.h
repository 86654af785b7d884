#pragma once

#include <algorithm>

#include "base/error.h"
#include "device/dtype.h"
#include "formats/file_index.h"
#include "harness.h"

namespace fuzz {

// What those who map the tensors rely on. UBSan watches the arithmetic.
inline void check_index(const runtime::FileIndex& index, int64_t file_bytes) {
  for (const auto& [name, dtype, shape, begin, end, strides] : index.tensors) {
    require(name.find('\0') == std::string::npos, "a name is a C string");
    require(0 <= begin && begin <= end && end <= file_bytes, "a tensor lies in its file");
    int64_t count = 1;
    for (const int64_t size : shape) count *= size;
    require(count >= 0, "a shape is not negative");
    const auto type = runtime::from_safetensors(dtype);
    if (!type) continue;
    int64_t reach = strides.empty() || count == 0 ? count : 1;
    for (size_t axis = 0; count > 0 && axis < strides.size(); ++axis)
      reach += (shape.at(axis) - 1) * strides[axis];
    require(reach * static_cast<int64_t>(c10::elementSize(*type)) == end - begin,
            "a tensor's elements fill its bytes");
  }
}

}  // namespace fuzz
