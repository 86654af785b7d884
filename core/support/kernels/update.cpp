

#include "kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/update.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runtime::kernels::HWY_NAMESPACE {

void update(const Update& given, int64_t count, const float* gradient, float* weight,
            float* first_moment, float* second_moment, float* ema, uint16_t* bfloat16_copy) {
  const Update u = given;  // a copy, which the stores cannot alias
  for_each_vector(count, [&](auto lanes) HWY_ATTR {
    Vector w = lanes.load(weight);
    const Vector g = hn::MulAdd(w, splat(u.coupled_decay),
                                hn::Mul(lanes.load(gradient), splat(u.gradient_scale)));
    Vector direction = g;
    if (first_moment != nullptr) {
      direction = hn::MulAdd(lanes.load(first_moment), splat(u.first_decay),
                             hn::Mul(g, splat(u.first_gain)));
      lanes.store(direction, first_moment);
    }
    if (u.adam) {
      const Vector second = hn::MulAdd(lanes.load(second_moment), splat(u.second_decay),
                                       hn::Mul(hn::Mul(g, g), splat(u.second_gain)));
      lanes.store(second, second_moment);
      direction = hn::Div(direction,
                          hn::MulAdd(hn::Sqrt(second), splat(u.second_correction), splat(u.eps)));
    }
    w = hn::NegMulAdd(direction, splat(u.step_size), hn::Mul(w, splat(u.weight_scale)));
    lanes.store(w, weight);
    if (ema != nullptr) {
      const Vector before = lanes.load(ema);
      lanes.store(hn::MulAdd(hn::Sub(w, before), splat(u.ema_gain), before), ema);
    }
    if (bfloat16_copy != nullptr) {
      const hn::Rebind<uint16_t, Floats> bits;
      const hn::Rebind<hwy::bfloat16_t, Floats> halves;
      lanes.store_as(bits, hn::BitCast(bits, hn::DemoteTo(halves, w)), bfloat16_copy);
    }
  });
}

double sum_of_squares(const float* values, int64_t count) {
  return long_sum(count, [&](auto lanes, int64_t start) HWY_ATTR {
    return hn::Mul(lanes.load(values + start), lanes.load(values + start));
  });
}

}  // namespace runtime::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runtime::kernels {

HWY_EXPORT(update);
HWY_EXPORT(sum_of_squares);

void update(const Update& update, int64_t count, const float* gradient, float* weight,
            float* first_moment, float* second_moment, float* ema, uint16_t* bfloat16_copy) {
  HWY_DYNAMIC_DISPATCH(update)(update, count, gradient, weight, first_moment, second_moment, ema,
                               bfloat16_copy);
}

double sum_of_squares(const float* values, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(sum_of_squares)(values, count);
}

}  // namespace runtime::kernels
#endif
