#include <runtime/abi.h>

#include "kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/activation.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runtime::kernels::HWY_NAMESPACE {

// Every activation here is x * gate(x).
struct Gate {
  Vector value, derivative;
};

// Returns sigmoid(u) and its derivative with respect to x.
HWY_INLINE Gate sigmoid_gate(Vector u, Vector u_derivative) {
  const Vector small = exp2_negative(hn::Mul(hn::Abs(u), splat(-kLog2E)));
  const Vector upper = hn::Div(splat(1), hn::Add(small, splat(1))), lower = hn::Mul(small, upper);
  return {hn::IfThenElse(hn::Lt(u, splat(0)), lower, upper),
          hn::Mul(hn::Mul(lower, upper), u_derivative)};
}

// Computes the normal CDF with Abramowitz and Stegun's formula 26.2.17 (error 7.5e-8).
HWY_INLINE Gate normal_gate(Vector x) {
  const Vector density =
      hn::Mul(exp2_negative(hn::Mul(hn::Mul(x, x), splat(-kLog2E / 2))),
              splat(std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>));
  const Vector t = hn::Div(splat(1), hn::MulAdd(hn::Abs(x), splat(0.2316419F), splat(1)));
  const Vector tail = hn::Mul(
      hn::Mul(density, t),
      polynomial(t, 0.319381530F, -0.356563782F, 1.781477937F, -1.821255978F, 1.330274429F));
  return {hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail)), density};
}

template <int32_t Kind>
HWY_INLINE Gate gate(Vector x) {
  if constexpr (Kind == RT_GELU) {
    return normal_gate(x);
  } else if constexpr (Kind == RT_GELU_TANH) {  // (1 + tanh(z)) / 2 is sigmoid(2z)
    constexpr float kLinear = 1.5957691216F, kCubic = kLinear * 0.044715F;
    const Vector square = hn::Mul(x, x);
    return sigmoid_gate(hn::Mul(x, polynomial(square, kLinear, kCubic)),
                        polynomial(square, kLinear, 3 * kCubic));
  } else {
    const Vector factor = splat(Kind == RT_SILU ? 1 : 1.702F);
    return sigmoid_gate(hn::Mul(x, factor), factor);
  }
}

// Runs the forward pass if there is no `gradient`.
template <int32_t Kind>
void activate(int64_t count, const float* input, const float* multiplier, const float* gradient,
              float* result, float* multiplier_gradient) {
  for_each_vector(count, [&](auto lanes) HWY_ATTR {
    const Vector x = lanes.load(input);
    const auto [value, derivative] = gate<Kind>(x);
    Vector y = hn::Mul(x, value);
    if (gradient != nullptr) {
      const Vector g = lanes.load(gradient);
      if (multiplier != nullptr) lanes.store(hn::Mul(g, y), multiplier_gradient);
      y = hn::Mul(g, hn::MulAdd(x, derivative, value));
    }
    lanes.store(multiplier != nullptr ? hn::Mul(y, lanes.load(multiplier)) : y, result);
  });
}

void activation(int32_t kind, int64_t count, const float* input, const float* multiplier,
                const float* gradient, float* result, float* multiplier_gradient) {
  const auto kernel = kind == RT_GELU        ? activate<RT_GELU>
                      : kind == RT_GELU_TANH ? activate<RT_GELU_TANH>
                      : kind == RT_SILU      ? activate<RT_SILU>
                                             : activate<RT_QUICK_GELU>;
  kernel(count, input, multiplier, gradient, result, multiplier_gradient);
}

}  // namespace runtime::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runtime::kernels {

HWY_EXPORT(activation);

void activation_forward(int32_t kind, int64_t count, const float* input, const float* multiplier,
                        float* output) {
  HWY_DYNAMIC_DISPATCH(activation)(kind, count, input, multiplier, nullptr, output, nullptr);
}

void activation_backward(int32_t kind, int64_t count, const float* input, const float* multiplier,
                         const float* output_gradient, float* input_gradient,
                         float* multiplier_gradient) {
  HWY_DYNAMIC_DISPATCH(activation)(kind, count, input, multiplier, output_gradient, input_gradient,
                                   multiplier_gradient);
}

}  // namespace runtime::kernels
#endif
