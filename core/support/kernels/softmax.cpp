#include <cmath>

#include "kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/softmax.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runtime::kernels::HWY_NAMESPACE {

HWY_INLINE Vector exp_minus(Vector x, float offset) {
  return exp2_negative(hn::Mul(hn::Sub(x, splat(offset)), splat(kLog2E)));
}

float log_sum_exp(const float* logits, int64_t count) {
  Vector highs = splat(-INFINITY);
  for_each_vector(count, [&](auto lanes) HWY_ATTR {
    highs = hn::Max(highs, lanes.or_else(lanes.load(logits), -INFINITY));
  });
  const float highest = hn::ReduceMax(kFloats, highs);
  const double sum = long_sum(count, [&](auto lanes, int64_t start) HWY_ATTR {
    return lanes.or_else(exp_minus(lanes.load(logits + start), highest), 0);
  });
  return highest + static_cast<float>(std::log(sum));
}

void scaled_softmax(float* logits, int64_t count, float log_sum, float factor) {
  for_each_vector(count, [&](auto lanes) HWY_ATTR {
    lanes.store(hn::Mul(exp_minus(lanes.load(logits), log_sum), splat(factor)), logits);
  });
}

}  // namespace runtime::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runtime::kernels {

HWY_EXPORT(log_sum_exp);
HWY_EXPORT(scaled_softmax);

float log_sum_exp(const float* logits, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(log_sum_exp)(logits, count);
}

void scaled_softmax(float* logits, int64_t count, float log_sum, float factor) {
  HWY_DYNAMIC_DISPATCH(scaled_softmax)(logits, count, log_sum, factor);
}

}  // namespace runtime::kernels
#endif
