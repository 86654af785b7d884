// A warp goes over its row twice. The second pass finds it in the cache, and no width is too large.
#pragma once

#include "kernels/cuda/lanes.h"

namespace runtime::cuda {

// `residual` and `sum` are both null or both set. `statistics` is [rows, 2]: mean, 1 / standard
// deviation.
struct NormForward {
  int64_t rows, width;
  bool centred;
  float eps;
  const void *input, *residual;
  TypedArray weight, bias;
  void *sum, *output;
  float* statistics;

  int64_t warps() const { return rows; }

  template <typename T, int N>
  C10_HOST_DEVICE void run(int64_t row, Warp warp) const {
    // This uses Chan's update, since a plain sum of squares loses the variance of a row far from
    // zero.
    float count = 0, own_mean = 0, own_squares = 0;
    for (int64_t column = warp.lane * N; column < width; column += warp.lanes * N) {
      Pack<N> x = load<T, N>(input, row * width + column);
      if (residual != nullptr) {
        const Pack<N> added = load<T, N>(residual, row * width + column);
        for (int i = 0; i < N; ++i) x[i] = static_cast<float>(static_cast<T>(x[i] + added[i]));
        store<T, N>(sum, row * width + column, x);
      }
      float pack_mean = 0;
      for (int i = 0; i < N; ++i) pack_mean += x[i] * (1.0F / N);
      for (int i = 0; i < N; ++i) own_squares += (x[i] - pack_mean) * (x[i] - pack_mean);
      const float gap = pack_mean - own_mean, share = N * fast_reciprocal(count + N);
      own_squares += gap * gap * count * share;
      own_mean += gap * share;
      count += N;
    }
    const auto all = static_cast<float>(width);
    const float mean = centred ? Warp::sum(own_mean * count) / all : 0;
    const float squares = Warp::sum(own_squares + count * (own_mean - mean) * (own_mean - mean));
    const float scale = 1 / sqrtf(squares / all + eps);
    if (warp.lane == 0) {
      statistics[2 * row] = mean;
      statistics[2 * row + 1] = scale;
    }

    for (int64_t column = warp.lane * N; column < width; column += warp.lanes * N) {
      Pack<N> x = load<T, N>(residual != nullptr ? sum : input, row * width + column);
      const Pack<N> gain = weight.load_or<N>(column, 1), offset = bias.load_or<N>(column, 0);
      for (int i = 0; i < N; ++i) x[i] = (x[i] - mean) * scale * gain[i] + offset[i];
      store<T, N>(output, row * width + column, x);
    }
  }
};

// Computes the gradient of the input. `bypass`, the gradient of the sum, may be null.
struct NormBackward {
  int64_t rows, width;
  bool centred;
  const void *sum, *gradient, *bypass;
  TypedArray weight;
  const float* statistics;
  void* result;

  int64_t warps() const { return rows; }

  template <typename T, int N>
  C10_HOST_DEVICE void run(int64_t row, Warp warp) const {
    const float mean = statistics[2 * row], scale = statistics[2 * row + 1];
    float offset = 0, projection = 0;  // the gradient's parts along 1 and along the normalised row
    for (int64_t column = warp.lane * N; column < width; column += warp.lanes * N) {
      const Pack<N> x = load<T, N>(sum, row * width + column);
      const Pack<N> g = load<T, N>(gradient, row * width + column);
      const Pack<N> gain = weight.load_or<N>(column, 1);
      for (int i = 0; i < N; ++i) {
        offset += g[i] * gain[i];
        projection += g[i] * gain[i] * (x[i] - mean);
      }
    }
    offset = centred ? Warp::sum(offset) / static_cast<float>(width) : 0;
    projection = Warp::sum(projection) * scale * scale / static_cast<float>(width);

    for (int64_t column = warp.lane * N; column < width; column += warp.lanes * N) {
      const Pack<N> x = load<T, N>(sum, row * width + column);
      const Pack<N> g = load<T, N>(gradient, row * width + column);
      Pack<N> y = bypass != nullptr ? load<T, N>(bypass, row * width + column) : Pack<N>{};
      const Pack<N> gain = weight.load_or<N>(column, 1);
      for (int i = 0; i < N; ++i)
        y[i] += scale * (g[i] * gain[i] - offset - (x[i] - mean) * projection);
      store<T, N>(result, row * width + column, y);
    }
  }
};

// Computes partial sums of the gradients of a norm's weight and bias, as fp32 [parts, 2, width].
struct NormParameters {
  int64_t rows, width, rows_per_part;
  const void *sum, *gradient;
  const float* statistics;
  float* partial;

  int64_t threads(int pack) const {
    return (rows + rows_per_part - 1) / rows_per_part * (width / pack);
  }

  template <typename T, int N>
  C10_HOST_DEVICE void run(int64_t thread) const {
    const int64_t part = thread * N / width, column = thread * N % width;
    const int64_t end = (part + 1) * rows_per_part < rows ? (part + 1) * rows_per_part : rows;
    Pack<N> weight{}, bias{};
    for (int64_t row = part * rows_per_part; row < end; ++row) {
      const Pack<N> x = load<T, N>(sum, row * width + column);
      const Pack<N> g = load<T, N>(gradient, row * width + column);
      const float mean = statistics[2 * row], scale = statistics[2 * row + 1];
      for (int i = 0; i < N; ++i) {
        weight[i] += g[i] * (x[i] - mean) * scale;
        bias[i] += g[i];
      }
    }
    store<float, N>(partial, 2 * part * width + column, weight);
    store<float, N>(partial, (2 * part + 1) * width + column, bias);
  }
};

}  // namespace runtime::cuda
