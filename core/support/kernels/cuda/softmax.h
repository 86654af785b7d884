// The cross-entropy's two passes over logits, [rows, width], in the dtype of the matmul that
// produced them.
#pragma once

#include "kernels/cuda/lanes.h"

namespace runtime::cuda {

// A few rows of a large vocabulary would leave the GPU idle, so each is cut into parts.
struct LogSumExp {
  static constexpr int64_t kPart = 2048;

  int64_t rows, width, parts;
  const void* logits;
  float* sums;  // [rows, parts]

  int64_t warps() const { return rows * parts; }

  template <typename T, int N>
  C10_HOST_DEVICE void run(int64_t item, Warp warp) const {
    const int64_t row_end = (item / parts + 1) * width;
    const int64_t begin = row_end - width + item % parts * kPart;
    const int64_t end = begin + kPart < row_end ? begin + kPart : row_end;
    float top = std::numeric_limits<float>::lowest();  // finite, so that all of -inf gives -inf
    for (int64_t at = begin + warp.lane * N; at < end; at += warp.lanes * N) {
      const Pack<N> x = load<T, N>(logits, at);
      for (int i = 0; i < N; ++i) top = fmaxf(top, x[i]);
    }
    top = Warp::largest(top);
    float sum = 0;
    for (int64_t at = begin + warp.lane * N; at < end; at += warp.lanes * N) {
      const Pack<N> x = load<T, N>(logits, at);
      for (int i = 0; i < N; ++i) sum += fast_exp(x[i] - top);
    }
    sum = Warp::sum(sum);
    if (warp.lane == 0) sums[item] = top + logf(sum);
  }
};

// Turns the logits into their gradient, in place.
struct LogitGradients {
  int64_t rows, width;
  const float* log_sums;
  const float* upstream;  // [rows, 2]: of the log-sum-exp, and of the label's logit
  const int64_t* columns;
  void* logits;

  int64_t threads(int pack) const { return rows * width / pack; }

  template <typename T, int N>
  C10_HOST_DEVICE void run(int64_t thread) const {
    const int64_t row = thread * N / width, label = columns[row] - thread * N % width;
    const float log_sum = log_sums[row], factor = upstream[2 * row], added = upstream[2 * row + 1];
    Pack<N> x = load<T, N>(logits, thread * N);
    for (int i = 0; i < N; ++i) x[i] = fast_exp(x[i] - log_sum) * factor + (i == label ? added : 0);
    store<T, N>(logits, thread * N, x);
  }
};

}  // namespace runtime::cuda
