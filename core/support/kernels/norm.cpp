#include <cmath>

#include "kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/norm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runtime::kernels::HWY_NAMESPACE {

void norm_forward(const NormRows& rows, float eps, const float* input, const float* residual,
                  const float* bias, float* sum, float* output, float* statistics) {
  const int64_t width = rows.width;
  const float* weight = rows.weight;
  for (int64_t row = 0, at = 0; row < rows.count; ++row, at += width) {
    Vector values = splat(0), squares = splat(0);
    for_each_vector(width, [&](auto lanes) HWY_ATTR {
      Vector x = lanes.load(input + at);
      if (residual != nullptr) {
        x = hn::Add(x, lanes.load(residual + at));
        lanes.store(x, sum + at);
      }
      values = hn::Add(values, x);
    });
    const float* source = (residual != nullptr ? sum : input) + at;
    const float mean = rows.centred ? total(values) / static_cast<float>(width) : 0;
    for_each_vector(width, [&](auto lanes) HWY_ATTR {
      const Vector x = lanes.or_else(hn::Sub(lanes.load(source), splat(mean)), 0);
      squares = hn::MulAdd(x, x, squares);
    });
    const float inverse = 1 / std::sqrt(total(squares) / static_cast<float>(width) + eps);
    for_each_vector(width, [&](auto lanes) HWY_ATTR {
      Vector y = hn::Mul(hn::Sub(lanes.load(source), splat(mean)), splat(inverse));
      if (weight != nullptr) y = hn::Mul(y, lanes.load(weight));
      if (bias != nullptr) y = hn::Add(y, lanes.load(bias));
      lanes.store(y, output + at);
    });
    statistics[2 * row] = mean;
    statistics[2 * row + 1] = inverse;
  }
}

void norm_backward(const NormRows& rows, const float* sum, const float* statistics,
                   const float* output_gradient, const float* sum_gradient, float* input_gradient,
                   float* parameter_gradients) {
  const int64_t width = rows.width;
  const float* weight = rows.weight;
  for (int64_t row = 0, at = 0; row < rows.count; ++row, at += width) {
    const Vector mean = splat(statistics[2 * row]), inverse = splat(statistics[2 * row + 1]);
    Vector plain = splat(0), projected = splat(0);
    for_each_vector(width, [&](auto lanes) HWY_ATTR {
      const Vector normal = hn::Mul(hn::Sub(lanes.load(sum + at), mean), inverse);
      Vector g = lanes.load(output_gradient + at);
      if (float* sums = parameter_gradients; sums != nullptr) {
        lanes.store(hn::MulAdd(g, normal, lanes.load(sums)), sums);
        lanes.store(hn::Add(g, lanes.load(sums + width)), sums + width);
      }
      if (weight != nullptr) g = hn::Mul(g, lanes.load(weight));
      lanes.store(g, input_gradient + at);
      plain = hn::Add(plain, g);
      projected = hn::MulAdd(g, normal, projected);
    });
    const Vector offset = splat(rows.centred ? total(plain) / static_cast<float>(width) : 0);
    const Vector slope = splat(total(projected) / static_cast<float>(width));
    for_each_vector(width, [&](auto lanes) HWY_ATTR {
      const Vector normal = hn::Mul(hn::Sub(lanes.load(sum + at), mean), inverse);
      const Vector g = hn::Sub(lanes.load(input_gradient + at), hn::MulAdd(normal, slope, offset));
      const Vector bypass = sum_gradient != nullptr ? lanes.load(sum_gradient + at) : splat(0);
      lanes.store(hn::MulAdd(g, inverse, bypass), input_gradient + at);
    });
  }
}

}  // namespace runtime::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runtime::kernels {

HWY_EXPORT(norm_forward);
HWY_EXPORT(norm_backward);

void norm_forward(const NormRows& rows, float eps, const float* input, const float* residual,
                  const float* bias, float* sum, float* output, float* statistics) {
  HWY_DYNAMIC_DISPATCH(norm_forward)(rows, eps, input, residual, bias, sum, output, statistics);
}

void norm_backward(const NormRows& rows, const float* sum, const float* statistics,
                   const float* output_gradient, const float* sum_gradient, float* input_gradient,
                   float* parameter_gradients) {
  HWY_DYNAMIC_DISPATCH(norm_backward)(rows, sum, statistics, output_gradient, sum_gradient,
                                      input_gradient, parameter_gradients);
}

}  // namespace runtime::kernels
#endif
