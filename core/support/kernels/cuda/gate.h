#pragma once

#include "kernels/cuda/lanes.h"
#include "kernels/cuda/sample_table.h"

namespace runtime::cuda {

// The forward pass computes result = input + gate * branch, with a gate for each sample. In the
// backward pass, `input` is the output's gradient and `result` is the branch's.
struct AddGated {
  SampleTable rows;
  int64_t width, rows_per_part;
  bool is_backward;
  const void *input, *gates, *branch;
  void* result;
  float* gate_gradients;  // [parts, width]; if null, the backward pass needs no `branch`

  int64_t threads(int pack) const { return rows.parts(rows_per_part) * (width / pack); }

  template <typename T, int N>
  C10_HOST_DEVICE void run(int64_t thread) const {
    const int64_t column = thread * N % width;
    const auto [sample, begin, end] = rows.part(thread * N / width, rows_per_part);
    const Pack<N> gate = load<T, N>(gates, sample * width + column);
    Pack<N> sums{};
    for (int64_t at = begin * width + column; at < end * width; at += width) {
      Pack<N> x = load<T, N>(input, at);
      const Pack<N> y = branch != nullptr ? load<T, N>(branch, at) : Pack<N>{};
      for (int i = 0; i < N; ++i) {
        sums[i] += x[i] * y[i];
        x[i] = is_backward ? x[i] * gate[i] : x[i] + gate[i] * y[i];
      }
      store<T, N>(result, at, x);
    }
    if (gate_gradients != nullptr) store<float, N>(gate_gradients, thread * N, sums);
  }
};

}  // namespace runtime::cuda
