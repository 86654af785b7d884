// A warp goes over its row twice. The second pass finds it in the cache, and no width is too large.
#pragma once

#include "kernels/cuda/lanes.h"
#include "kernels/cuda/sample_table.h"

namespace runtime::cuda {

// `residual` and `sum` are both null or both set. `statistics` is [rows, 2]: mean, 1 / standard
// deviation. The weight and the bias are [samples, width].
struct NormForward {
  SampleTable rows;
  int64_t width;
  bool centred;
  float eps;
  const void *input, *residual;
  TypedArray weight, bias;
  void *sum, *output;
  float* statistics;

  int64_t warps() const { return rows.parts(1); }

  template <typename T, int N>
  C10_HOST_DEVICE void run(int64_t item, Warp warp) const {
    const auto [sample, row, end] = rows.part(item, 1);
    if (row >= end) return;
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
      const Pack<N> gain = weight.load_or<N>(sample * width + column, 1);
      const Pack<N> offset = bias.load_or<N>(sample * width + column, 0);
      for (int i = 0; i < N; ++i) x[i] = (x[i] - mean) * scale * gain[i] + offset[i];
      store<T, N>(output, row * width + column, x);
    }
  }
};

// Computes the gradient of the input, and in the same pass sums over `rows_per_part` rows.
// `bypass`, the gradient of the sum, may be null.
template <int Lanes>
struct NormBackward {
  static constexpr int kLanes = Lanes;
  // A lane keeps the sums of this many packs in registers. Wider rows are read once more for each
  // further set of packs.
  static constexpr int kPacks = 4;
  // The sums are the gradients of the weight and of the bias, and the result's column sums.
  static constexpr int kSums = 3;

  SampleTable rows;
  int64_t width, rows_per_part;
  bool centred;
  const void *sum, *gradient, *bypass;
  TypedArray weight;
  const float* statistics;
  void* result;
  float* partial;  // [parts, kSums, width], or null

  int64_t warps() const { return rows.parts(rows_per_part); }

  // The gradient's parts along 1 and along the normalised row.
  struct Parts {
    float offset, projection;
  };

  template <typename T, int N>
  C10_HOST_DEVICE Parts parts_of(int64_t sample, int64_t row, Warp warp) const {
    const float mean = statistics[2 * row], scale = statistics[2 * row + 1];
    float offset = 0, projection = 0;
    for (int64_t column = warp.lane * N; column < width; column += warp.lanes * N) {
      const Pack<N> x = load<T, N>(sum, row * width + column);
      const Pack<N> g = load<T, N>(gradient, row * width + column);
      const Pack<N> gain = weight.load_or<N>(sample * width + column, 1);
      for (int i = 0; i < N; ++i) {
        offset += g[i] * gain[i];
        projection += g[i] * gain[i] * (x[i] - mean);
      }
    }
    const auto count = static_cast<float>(width);
    return {centred ? sum_over<Lanes>(offset) / count : 0,
            sum_over<Lanes>(projection) * scale * scale / count};
  }

  template <typename T, int N>
  C10_HOST_DEVICE void finish_pack(int64_t sample, int64_t row, int64_t column, Parts parts,
                                   std::array<Pack<N>, kSums>& sums) const {
    const float mean = statistics[2 * row], scale = statistics[2 * row + 1];
    const Pack<N> x = load<T, N>(sum, row * width + column);
    const Pack<N> g = load<T, N>(gradient, row * width + column);
    Pack<N> y = bypass != nullptr ? load<T, N>(bypass, row * width + column) : Pack<N>{};
    const Pack<N> gain = weight.load_or<N>(sample * width + column, 1);
    for (int i = 0; i < N; ++i) {
      y[i] += scale * (g[i] * gain[i] - parts.offset - (x[i] - mean) * parts.projection);
      sums[0][i] += g[i] * (x[i] - mean) * scale;
      sums[1][i] += g[i];
      sums[2][i] += y[i];
    }
    store<T, N>(result, row * width + column, y);
  }

  template <typename T, int N>
  C10_HOST_DEVICE void run(int64_t item, Warp warp) const {
    const SampleTable::Part part = rows.part(item, rows_per_part);
    const int64_t pitch = warp.lanes * N;
    for (int64_t start = 0; start < width; start += kPacks * pitch) {
      const int64_t first = start + warp.lane * N;
      std::array<std::array<Pack<N>, kSums>, kPacks> sums{};
      for (int64_t row = part.begin; row < part.end; ++row) {
        const Parts parts = parts_of<T, N>(part.sample, row, warp);
        RUNTIME_UNROLL
        for (int pack = 0; pack < kPacks; ++pack) {
          if (first + pack * pitch < width)
            finish_pack<T, N>(part.sample, row, first + pack * pitch, parts, sums[pack]);
        }
      }
      RUNTIME_UNROLL
      for (int i = 0; i < kPacks * kSums; ++i) {
        const int64_t column = first + i / kSums * pitch;
        if (partial != nullptr && column < width)
          store<float, N>(partial, (item * kSums + i % kSums) * width + column,
                          sums[i / kSums][i % kSums]);
      }
    }
  }
};

}  // namespace runtime::cuda
