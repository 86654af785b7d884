#include <vector>

#include "kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rotary.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runtime::kernels::HWY_NAMESPACE {

void rotate(const Rotation& rotation, int64_t rows, const int64_t* table_rows, const float* input,
            float* output) {
  const int64_t size = rotation.head_size, half = size / 2;
  // This holds one row's factors for each channel and for its partner. All heads share them.
  std::vector<float> factors(2 * size);
  float *own = factors.data(), *partner = own + size;
  const int64_t pair_stride = rotation.adjacent ? 2 : 1, distance = rotation.adjacent ? 1 : half;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0, first = 0; i < half; ++i, first += pair_stride) {
      own[first] = own[first + distance] = rotation.cos[table_rows[row] * half + i];
      partner[first + distance] = rotation.direction * rotation.sin[table_rows[row] * half + i];
      partner[first] = -partner[first + distance];
    }
    for (int64_t head = 0; head < rotation.heads; ++head, input += size, output += size) {
      const auto turn = [&](auto lanes, int64_t start, Vector x, Vector other) HWY_ATTR {
        lanes.store(
            hn::MulAdd(x, lanes.load(own + start), hn::Mul(other, lanes.load(partner + start))),
            output + start);
      };
      if (rotation.adjacent) {
        for_each_vector(size, [&](auto lanes) HWY_ATTR {
          const Vector x = lanes.load(input);
          turn(lanes, 0, x, hn::Reverse2(kFloats, x));
        });
      } else {
        for_each_vector(half, [&](auto lanes) HWY_ATTR {
          const Vector a = lanes.load(input), b = lanes.load(input + half);
          turn(lanes, 0, a, b);
          turn(lanes, half, b, a);
        });
      }
    }
  }
}

}  // namespace runtime::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runtime::kernels {

HWY_EXPORT(rotate);

void rotate(const Rotation& rotation, int64_t rows, const int64_t* table_rows, const float* input,
            float* output) {
  HWY_DYNAMIC_DISPATCH(rotate)(rotation, rows, table_rows, input, output);
}

}  // namespace runtime::kernels
#endif
