// A Box is a rectangular slice of a tensor. Layouts and checkpoints describe shards with boxes.
#pragma once

#include <optional>
#include <vector>

#include "model/blueprint.h"

namespace runtime {

struct Box {
  Shape offset;
  Shape shape;

  static Box whole(const Shape& shape) { return {Shape(shape.size(), 0), shape}; }
};

std::optional<Box> intersect(const Box& a, const Box& b);

// Covers the row-major elements [begin, end) of a tensor with the fewest boxes, in order.
std::vector<Box> boxes_of_range(const Shape& shape, int64_t begin, int64_t end);

Shape strides_of(const Shape& shape);
int64_t flat_index(const Shape& index, const Shape& strides);

}  // namespace runtime
