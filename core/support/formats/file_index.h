// Describes where a file keeps its tensors.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/shape.h"

namespace runtime {

using Metadata = std::map<std::string, std::string>;

struct StoredTensor {
  std::string name;
  std::string dtype;  // as safetensors names it
  Shape shape;
  int64_t begin, end;  // bytes of the file
  Shape strides;       // empty for row-major
};

struct FileIndex {
  std::vector<StoredTensor> tensors;
  Metadata metadata;
  std::string header_hash;  // covers the bytes that describe the tensors
};

}  // namespace runtime
