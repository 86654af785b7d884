#pragma once

#include <cstdint>
#include <functional>
#include <numeric>
#include <span>
#include <vector>

namespace runtime {

using Shape = std::vector<int64_t>;

inline int64_t element_count(std::span<const int64_t> shape) {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

}  // namespace runtime
