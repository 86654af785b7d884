#pragma once

#include <runtime/abi.h>

#include "kernels/cuda/lanes.h"

namespace runtime::cuda {

// Every activation here is x * gate(x).
struct Gate {
  float value, derivative;
};

// Returns sigmoid(u) and its derivative with respect to x.
C10_HOST_DEVICE inline Gate sigmoid_gate(float u, float u_derivative) {
  const float small = fast_exp(-fabsf(u));
  const float upper = fast_reciprocal(1 + small), lower = small * upper;
  return {u < 0 ? lower : upper, lower * upper * u_derivative};
}

// Computes the normal CDF with Abramowitz and Stegun's formula 26.2.17 (error 7.5e-8).
C10_HOST_DEVICE inline Gate normal_gate(float x) {
  const float density = fast_exp(-0.5F * x * x) * 0.3989422804F;
  const float t = fast_reciprocal(1 + 0.2316419F * fabsf(x));
  const float tail =
      density * t *
      (0.319381530F +
       t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
  return {x < 0 ? tail : 1 - tail, density};
}

// Runs the forward pass if there is no `gradient`. The multiplier's pointers may be null. A thread
// takes N columns of `rows_per_part` rows.
struct Activate {
  int32_t kind;
  int64_t rows, width, rows_per_part;
  int64_t input_stride, result_stride;  // These hold for the multiplier and its gradient too.
  const void *input, *multiplier, *gradient;
  void *result, *multiplier_gradient;
  float* sums;  // [parts, width], of the result; or null

  int64_t threads(int pack) const {
    return (rows + rows_per_part - 1) / rows_per_part * (width / pack);
  }

  template <typename T, int N>
  C10_HOST_DEVICE void run(int64_t thread) const {
    if (kind == RT_GELU) {
      apply<T, N>(thread * N, [](float x) { return normal_gate(x); });
      return;
    }
    // The tanh form uses the identity (1 + tanh(z)) / 2 = sigmoid(2z).
    const float linear = kind == RT_GELU_TANH ? 1.5957691216F : kind == RT_SILU ? 1 : 1.702F;
    const float cubic = kind == RT_GELU_TANH ? linear * 0.044715F : 0;
    apply<T, N>(thread * N, [=](float x) {
      return sigmoid_gate(x * (linear + cubic * x * x), linear + 3 * cubic * x * x);
    });
  }

  template <typename T, int N, typename GateOf>
  C10_HOST_DEVICE void apply(int64_t at, GateOf gate_of) const {
    const int64_t part = at / width, column = at - part * width;
    const int64_t end = (part + 1) * rows_per_part < rows ? (part + 1) * rows_per_part : rows;
    Pack<N> totals{};
    for (int64_t row = part * rows_per_part; row < end; ++row) {
      const Pack<N> y = apply_to_row<T, N>(row, column, gate_of);
      for (int i = 0; i < N; ++i) totals[i] += y[i];
    }
    if (sums != nullptr) store<float, N>(sums, at, totals);
  }

  template <typename T, int N, typename GateOf>
  C10_HOST_DEVICE Pack<N> apply_to_row(int64_t row, int64_t column, GateOf gate_of) const {
    const int64_t from = row * input_stride + column, to = row * result_stride + column;
    const Pack<N> x = load<T, N>(input, from);
    Pack<N> y;
    if (gradient == nullptr) {
      for (int i = 0; i < N; ++i) y[i] = x[i] * gate_of(x[i]).value;
    } else {
      Pack<N> g = load<T, N>(gradient, row * width + column);
      for (int i = 0; i < N; ++i) {
        const Gate gate = gate_of(x[i]);
        y[i] = g[i] * (gate.value + x[i] * gate.derivative);
        g[i] *= x[i] * gate.value;
      }
      if (multiplier != nullptr) store<T, N>(multiplier_gradient, to, g);
    }
    if (multiplier != nullptr) {
      const Pack<N> factor = load<T, N>(multiplier, from);
      for (int i = 0; i < N; ++i) y[i] *= factor[i];
    }
    store<T, N>(result, to, y);
    return y;
  }
};

}  // namespace runtime::cuda
