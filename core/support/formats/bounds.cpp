#include "formats/bounds.h"

#include <algorithm>

#include "base/error.h"

namespace runtime {
namespace {

constexpr int64_t kMaxDepth = 64, kMaxElements = int64_t{1} << 47;

}  // namespace

void check_nesting(std::string_view json, const fs::path& path) {
  bool in_string = false;
  int64_t depth = 0;
  for (size_t i = 0; i < json.size(); ++i) {
    const char byte = json[i];
    if (byte == '"') in_string = !in_string;
    if (in_string) {
      i += byte == '\\' ? 1 : 0;
    } else if (byte == ']' || byte == '}') {
      --depth;
    } else if ((byte == '[' || byte == '{') && ++depth > kMaxDepth) {
      refuse_damaged("{}: damaged: its JSON is nested over {} deep", path.string(), kMaxDepth);
    }
  }
}

void check_tensor_name(const std::string& name, const fs::path& path) {
  if (name.find('\0') != std::string::npos)
    refuse_damaged("{}: damaged: a tensor's name holds a NUL byte", path.string());
}

void check_tensor_shape(const std::string& name, const Shape& shape, const fs::path& path) {
  if (shape.size() > kMaxStoredRank) {
    refuse_damaged("{}: damaged: the tensor {} has {} dimensions, expected at most {}",
                   path.string(), name, shape.size(), kMaxStoredRank);
  }
  // An empty dimension counts as one, since strides are still products of the others.
  int64_t room = kMaxElements;
  for (const int64_t size : shape) {
    room = size < 0 ? 0 : room / std::max<int64_t>(size, 1);
    if (room > 0) continue;
    refuse_damaged("{}: damaged: the tensor {} has the impossible shape {}", path.string(), name,
                   shape);
  }
}

}  // namespace runtime
