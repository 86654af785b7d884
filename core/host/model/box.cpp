#include "model/box.h"

#include <algorithm>
#include <numeric>

namespace runtime {

std::optional<Box> intersect(const Box& a, const Box& b) {
  Box common = a;
  for (size_t axis = 0; axis < a.shape.size(); ++axis) {
    common.offset[axis] = std::max(a.offset[axis], b.offset[axis]);
    common.shape[axis] = std::min(a.offset[axis] + a.shape[axis], b.offset[axis] + b.shape[axis]) -
                         common.offset[axis];
    if (common.shape[axis] <= 0) return std::nullopt;
  }
  return common;
}

std::vector<Box> boxes_of_range(const Shape& shape, int64_t begin, int64_t end) {
  const Shape strides = strides_of(shape);
  std::vector<Box> boxes;
  while (begin < end) {
    // Take whole slices of the outermost axis whose slice starts here and fits.
    size_t cut = 0;
    while (begin % strides[cut] != 0 || strides[cut] > end - begin) ++cut;
    Box box = Box::whole(shape);
    for (size_t axis = 0; axis <= cut; ++axis) {
      box.offset[axis] = begin / strides[axis] % shape[axis];
      box.shape[axis] = 1;
    }
    box.shape[cut] = std::min(shape[cut] - box.offset[cut], (end - begin) / strides[cut]);
    begin += box.shape[cut] * strides[cut];
    boxes.push_back(std::move(box));
  }
  return boxes;
}

Shape strides_of(const Shape& shape) {
  Shape strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies<>());
  return strides;
}

int64_t flat_index(const Shape& index, const Shape& strides) {
  return std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0});
}

}  // namespace runtime
