#include "kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runtime::kernels::HWY_NAMESPACE {

void scale_row(int64_t count, const float* row, float factor, bool accumulates, float* result) {
  for_each_vector(count, [&](auto lanes) HWY_ATTR {
    const Vector sum = accumulates ? lanes.load(result) : splat(0);
    lanes.store(hn::MulAdd(lanes.load(row), splat(factor), sum), result);
  });
}

float dot(int64_t count, const float* left, const float* right) {
  return static_cast<float>(long_sum(count, [&](auto lanes, int64_t start) HWY_ATTR {
    return hn::Mul(lanes.load(left + start), lanes.load(right + start));
  }));
}

}  // namespace runtime::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runtime::kernels {

HWY_EXPORT(scale_row);
HWY_EXPORT(dot);

void scale_row(int64_t count, const float* row, float factor, bool accumulates, float* result) {
  HWY_DYNAMIC_DISPATCH(scale_row)(count, row, factor, accumulates, result);
}

float dot(int64_t count, const float* left, const float* right) {
  return HWY_DYNAMIC_DISPATCH(dot)(count, left, right);
}

}  // namespace runtime::kernels
#endif
