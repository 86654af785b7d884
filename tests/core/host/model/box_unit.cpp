#include "model/box.h"

#include "unit.h"

namespace runtime {

TEST_CASE("the boxes of any range cover exactly that range in order") {
  for (const Shape& shape : {Shape{7}, {3, 4}, {2, 1, 3, 2}, {3, 3, 3}}) {
    const int64_t count = element_count(shape);
    for (int64_t begin = 0; begin <= count; ++begin) {
      for (int64_t end = begin; end <= count; ++end) {
        const std::vector<Box> boxes = boxes_of_range(shape, begin, end);
        CHECK(boxes.size() < 2 * shape.size());
        int64_t next = begin;
        for (const Box& box : boxes) {
          Shape last = box.offset;
          for (size_t axis = 0; axis < shape.size(); ++axis) last[axis] += box.shape[axis] - 1;
          CHECK(intersect(box, Box::whole(shape)).value_or(Box()).shape == box.shape);
          CHECK(flat_index(box.offset, strides_of(shape)) == next);
          next += element_count(box.shape);
          CHECK(flat_index(last, strides_of(shape)) == next - 1);
        }
        CHECK(next == end);
      }
    }
  }
}

}  // namespace runtime
