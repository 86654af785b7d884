// Adds the experts' outputs into their tokens' rows. Each row gathers its own terms in a fixed
// order, so there are no atomic additions.
#pragma once

#include "kernels/cuda/lanes.h"

namespace runtime::cuda {

struct Choices {
  int64_t rows, per_row, sorted_rows;
  const int64_t* places;  // [rows, per_row], among the sorted rows
  const float* weights;   // likewise; null for ones

  C10_HOST_DEVICE bool is_kept(int64_t choice) const {
    return places[choice] >= 0 && places[choice] < sorted_rows;
  }
  C10_HOST_DEVICE float weight(int64_t choice) const {
    return weights != nullptr ? weights[choice] : 1;
  }
};

struct Combine {
  Choices choices;
  int64_t width;
  const void* sorted;
  void* result;

  int64_t threads(int pack) const { return choices.rows * (width / pack); }

  template <typename T, int N>
  C10_HOST_DEVICE void run(int64_t thread) const {
    const int64_t first = thread * N / width * choices.per_row, column = thread * N % width;
    Pack<N> sum{};
    for (int64_t choice = first; choice < first + choices.per_row; ++choice) {
      if (!choices.is_kept(choice)) continue;
      const Pack<N> x = load<T, N>(sorted, choices.places[choice] * width + column);
      const float weight = choices.weight(choice);
      for (int i = 0; i < N; ++i) sum[i] += weight * x[i];
    }
    store<T, N>(result, thread * N, sum);
  }
};

// Each warp takes one choice.
struct CombineBackward {
  Choices choices;
  int64_t width;
  const void* gradient;
  const void* sorted;  // null if the weights need no gradient
  void* sorted_gradient;
  float* weight_gradients;

  int64_t warps() const { return choices.rows * choices.per_row; }

  template <typename T, int N>
  C10_HOST_DEVICE void run(int64_t choice, Warp warp) const {
    const int64_t row = choice / choices.per_row * width, end = choices.is_kept(choice) ? width : 0;
    const float weight = choices.weight(choice);
    float product = 0;
    for (int64_t column = warp.lane * N; column < end; column += warp.lanes * N) {
      const int64_t at = choices.places[choice] * width + column;
      Pack<N> x = load<T, N>(gradient, row + column);
      const Pack<N> y = sorted != nullptr ? load<T, N>(sorted, at) : Pack<N>{};
      for (int i = 0; i < N; ++i) {
        product += x[i] * y[i];
        x[i] *= weight;
      }
      store<T, N>(sorted_gradient, at, x);
    }
    if (sorted == nullptr) return;
    product = Warp::sum(product);
    if (warp.lane == 0) weight_gradients[choice] = product;
  }
};

}  // namespace runtime::cuda
