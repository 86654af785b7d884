// The optimizer's passes, over all of a rank's tensors in one launch.
#pragma once

#include "kernels/cuda/lanes.h"
#include "kernels/kernels.h"

namespace runtime::cuda {

constexpr int64_t kChunk = 4096;  // the elements of one tensor that a warp takes

// One tensor. The moments, `ema` and `working` may be null.
struct FlatTensor {
  int64_t count, first_chunk;
  bool wide, is_bfloat16;
  void *gradient, *weight, *first_moment, *second_moment;
  void* ema;  // always fp32
  TypedArray working;
  kernels::Update numbers;
};

struct FlatTable {
  const FlatTensor* flats;
  int64_t size, chunks;

  // Calls pass.over<T, N>(flat, begin, end, stride) on this lane's share of the chunk.
  template <typename Pass>
  C10_HOST_DEVICE float visit(int64_t chunk, Warp warp, const Pass& pass) const {
    int64_t low = 0;
    for (int64_t high = size; high - low > 1;) {
      const int64_t middle = (low + high) / 2;
      (flats[middle].first_chunk <= chunk ? low : high) = middle;
    }
    const FlatTensor flat = flats[low];
    const int64_t begin = (chunk - flat.first_chunk) * kChunk;
    const int64_t end = begin + kChunk < flat.count ? begin + kChunk : flat.count;
    const int pack = flat.wide ? kWide : 1;
    const int64_t own = begin + warp.lane * pack, stride = warp.lanes * pack;
    if (flat.is_bfloat16) {
      return flat.wide ? pass.template over<c10::BFloat16, kWide>(flat, own, end, stride)
                       : pass.template over<c10::BFloat16, 1>(flat, own, end, stride);
    }
    return flat.wide ? pass.template over<float, kWide>(flat, own, end, stride)
                     : pass.template over<float, 1>(flat, own, end, stride);
  }
};

struct UpdateAll {
  FlatTable table;
  const float* gradient_factor;  // NaN leaves everything as it is

  int64_t warps() const { return table.chunks; }

  C10_HOST_DEVICE void run(int64_t chunk, Warp warp) const {
    if (!std::isnan(*gradient_factor)) table.visit(chunk, warp, *this);
  }

  template <typename T, int N>
  C10_HOST_DEVICE float over(const FlatTensor& flat, int64_t begin, int64_t end,
                             int64_t stride) const {
    const kernels::Update& u = flat.numbers;
    const float factor = *gradient_factor;
    for (int64_t at = begin; at < end; at += stride) {
      const Pack<N> gradient = load<T, N>(flat.gradient, at);
      Pack<N> weight = load<T, N>(flat.weight, at);
      Pack<N> first = flat.first_moment != nullptr ? load<T, N>(flat.first_moment, at) : Pack<N>{};
      Pack<N> second = u.adam ? load<T, N>(flat.second_moment, at) : Pack<N>{};
      for (int i = 0; i < N; ++i) {
        const float g = gradient[i] * factor + weight[i] * u.coupled_decay;
        float direction = first[i] = first[i] * u.first_decay + g * u.first_gain;
        if (u.adam) {
          second[i] = second[i] * u.second_decay + g * g * u.second_gain;
          direction /= sqrtf(second[i]) * u.second_correction + u.eps;
        }
        weight[i] = weight[i] * u.weight_scale - direction * u.step_size;
      }
      store<T, N>(flat.weight, at, weight);
      if (flat.first_moment != nullptr) store<T, N>(flat.first_moment, at, first);
      if (u.adam) store<T, N>(flat.second_moment, at, second);
      if (flat.working.data != nullptr) flat.working.store_rounded<N>(at, weight);
      if (flat.ema == nullptr) continue;
      Pack<N> ema = load<float, N>(flat.ema, at);
      for (int i = 0; i < N; ++i) {
        const auto stored = static_cast<float>(static_cast<T>(weight[i]));
        ema[i] += (stored - ema[i]) * u.ema_gain;
      }
      store<float, N>(flat.ema, at, ema);
    }
    return 0;
  }
};

// Sums the squares of the gradients. Two launches replace atomic additions, so the sums are bitwise
// reproducible.
struct SquaresByChunk {
  FlatTable table;
  double* sums;

  int64_t warps() const { return table.chunks; }

  C10_HOST_DEVICE void run(int64_t chunk, Warp warp) const {
    const double sum = Warp::sum(static_cast<double>(table.visit(chunk, warp, *this)));
    if (warp.lane == 0) sums[chunk] = sum;
  }

  template <typename T, int N>
  C10_HOST_DEVICE float over(const FlatTensor& flat, int64_t begin, int64_t end,
                             int64_t stride) const {
    float sum = 0;
    for (int64_t at = begin; at < end; at += stride) {
      const Pack<N> gradient = load<T, N>(flat.gradient, at);
      for (int i = 0; i < N; ++i) sum += gradient[i] * gradient[i];
    }
    return sum;
  }
};

struct SquaresByTensor {
  FlatTable table;
  const double* by_chunk;
  double* sums;

  int64_t warps() const { return table.size; }

  C10_HOST_DEVICE void run(int64_t tensor, Warp warp) const {
    const FlatTensor& flat = table.flats[tensor];
    double sum = 0;
    for (int64_t chunk = warp.lane; chunk * kChunk < flat.count; chunk += warp.lanes) {
      sum += by_chunk[flat.first_chunk + chunk];
    }
    sum = Warp::sum(sum);
    if (warp.lane == 0) sums[tensor] = sum;
  }
};

}  // namespace runtime::cuda
