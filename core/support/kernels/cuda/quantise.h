// Casts to FP8 and FP4. A thread takes a run of 16 elements along the axis that a matmul reduces
// over.
#pragma once

#include <cfloat>
#ifdef __CUDACC__
#include <cuda_fp8.h>
#endif

#include "base/random.h"
#include "kernels/cuda/lanes.h"

namespace runtime::cuda {

enum class Element : uint8_t { kE4M3, kE5M2, kE2M1 };

constexpr float largest_of(Element element) {
  return element == Element::kE4M3 ? 448 : element == Element::kE5M2 ? 57344 : 6;
}

constexpr int kRun = 16;
// A set bit flips that element of a run before the Hadamard transform. The bits were chosen at
// random.
constexpr uint32_t kHadamardSigns = 0xB1A6;

// A contiguous matrix or its transpose, padded with zeros to [rows, runs * kRun].
struct Runs {
  const void* data;
  int64_t stored_rows, stored_columns;
  bool transposed, rotated;
  int64_t rows, runs;  // `runs` is even

  // Neighbouring threads read neighbouring addresses, and each two fill a sector of the output.
  C10_HOST_DEVICE int64_t row_of(int64_t thread) const {
    return transposed ? thread / 2 % rows : thread / runs;
  }
  C10_HOST_DEVICE int64_t run_of(int64_t thread) const {
    return transposed ? thread / 2 / rows * 2 + thread % 2 : thread % runs;
  }

  template <typename T, int N>
  C10_HOST_DEVICE Pack<kRun> read(int64_t row, int64_t run) const {
    Pack<kRun> x{};
    const int64_t first = run * kRun;
    if (transposed && row < stored_columns) {
      for (int i = 0; i < kRun; ++i) {
        if (first + i < stored_rows) x[i] = load<T, 1>(data, (first + i) * stored_columns + row)[0];
      }
    } else if (!transposed && row < stored_rows) {
      for (int i = 0; i < kRun; i += N) {
        if (first + i >= stored_columns) continue;
        const Pack<N> part = load<T, N>(data, row * stored_columns + first + i);
        for (int j = 0; j < N; ++j) x[i + j] = part[j];
      }
    }
    if (rotated) rotate(x);
    return x;
  }

  C10_HOST_DEVICE static void rotate(Pack<kRun>& x) {
    for (int i = 0; i < kRun; ++i) x[i] *= (kHadamardSigns >> i & 1) != 0 ? -0.25F : 0.25F;
    for (int stage = 0; stage < 4; ++stage) {
      for (int i = 0; i < kRun; ++i) {
        if ((i >> stage & 1) != 0) continue;
        const float a = x[i], b = x[i | 1 << stage];
        x[i] = a + b;
        x[i | 1 << stage] = a - b;
      }
    }
  }
};

// Returns the larger magnitude, or NaN if there is one.
C10_HOST_DEVICE inline float larger(float largest, float x) {
  return fabsf(x) > largest || std::isnan(x) ? fabsf(x) : largest;
}

C10_HOST_DEVICE inline float larger(float largest, const Pack<kRun>& x) {
  for (int i = 0; i < kRun; ++i) largest = larger(largest, x[i]);
  return largest;
}

C10_HOST_DEVICE inline float largest_in_warp(float largest) {
  for (int distance = Warp::kLanesOnGpu / 2; distance > 0; distance /= 2)
    largest = larger(largest, shuffle(largest, distance, largest));
  return largest;
}

// Finds each run's largest magnitude, or NaN if it has one.
struct RunMaxima {
  Runs input;
  float* maxima;  // [rows, runs]

  int64_t threads(int /*pack*/) const { return input.rows * input.runs; }

  template <typename T, int N>
  C10_HOST_DEVICE void run(int64_t thread) const {
    const int64_t row = input.row_of(thread), run = input.run_of(thread);
    maxima[row * input.runs + run] = larger(0, input.read<T, N>(row, run));
  }
};

template <typename Fp8>
C10_HOST_DEVICE void store_fp8(uint8_t* codes, int64_t at, const Pack<kRun>& x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  constexpr auto kKind = std::is_same_v<Fp8, c10::Float8_e5m2> ? __NV_E5M2 : __NV_E4M3;
  Stored<uint16_t, kRun / 2> pairs;
  for (int i = 0; i < kRun / 2; ++i)
    pairs.items[i] = __nv_cvt_float2_to_fp8x2({x[2 * i], x[2 * i + 1]}, __NV_SATFINITE, kKind);
  *reinterpret_cast<decltype(pairs)*>(codes + at) = pairs;
#else
  store<Fp8, kRun>(codes, at, x);
#endif
}

// E2M1 counts in halves up to 2, in ones up to 4, and then in twos. A random number `uniform` in
// (0, 1) rounds stochastically, and 0 rounds to the nearest value.
C10_HOST_DEVICE inline uint8_t to_e2m1(float x, float uniform) {
  const float size = fabsf(x), steps = size * (size < 2 ? 2 : size < 4 ? 1 : 0.5F);
  const float rounded =
      uniform > 0 ? floorf(steps) + (steps - floorf(steps) > uniform ? 1.0F : 0.0F) : rintf(steps);
  return static_cast<uint8_t>(static_cast<int>(rounded) +
                              (size < 2   ? 0
                               : size < 4 ? 2
                                          : 4) +
                              (x < 0 ? 8 : 0));
}

C10_HOST_DEVICE inline Pack<kRun> scaled_into_range(Pack<kRun> x, float scale, Element element) {
  const float factor = 1 / fmaxf(scale, FLT_MIN), limit = largest_of(element);
  for (int i = 0; i < kRun; ++i) x[i] = fmaxf(-limit, fminf(x[i] * factor, limit));
  return x;
}

// Finds the largest magnitude of each kCount elements. It reads nothing, and gives zeros, if
// `*known` is above zero.
struct MaximaIfNeeded {
  static constexpr int64_t kCount = 4096;

  const void* data;
  int64_t count;
  const float* known;
  float* maxima;

  int64_t warps() const { return (count + kCount - 1) / kCount; }

  template <typename T, int N>
  C10_HOST_DEVICE void run(int64_t item, Warp warp) const {
    const int64_t end = *known > 0 ? 0 : (item + 1) * kCount < count ? (item + 1) * kCount : count;
    float largest = 0;
    for (int64_t at = item * kCount + warp.lane * N; at < end; at += warp.lanes * N) {
      for (const float x : load<T, N>(data, at)) largest = larger(largest, x);
    }
    largest = largest_in_warp(largest);
    if (warp.lane == 0) maxima[item] = largest;
  }
};

// Casts a matrix and its transpose, and finds the scales of their blocks. A warp takes a square
// tile, which it reads from memory once and then finds in the cache.
struct CastToFp8 {
  struct Output {
    Runs runs;
    uint8_t* codes;       // null to leave this output out
    float* block_scales;  // [rows, blocks], or null for one scale
  };

  Output plain, transposed;
  Element element;
  int64_t side, tiles_down, tiles_across;  // A block is as long as a tile's side.
  bool in_tiles;                           // A tile has one scale.
  const float* tensor_scale;
  float* maxima;  // by tile, or null

  int64_t warps() const { return tiles_down * tiles_across; }

  template <typename T, int N>
  C10_HOST_DEVICE void run(int64_t tile, Warp warp) const {
    const int64_t down = tile / tiles_across, across = tile - down * tiles_across;
    float largest = 0;
    if (in_tiles || maxima != nullptr) {
      for (int64_t row = down * side + warp.lane; row < (down + 1) * side; row += warp.lanes)
        largest = larger(largest, largest_in_block<T, N>(plain.runs, row, across));
      largest = largest_in_warp(largest);
      if (maxima != nullptr && warp.lane == 0) maxima[tile] = largest;
    }
    if (plain.codes != nullptr) cast_tile<T, N>(plain, down, across, largest, warp);
    if (transposed.codes != nullptr) cast_tile<T, N>(transposed, across, down, largest, warp);
  }

  template <typename T, int N>
  C10_HOST_DEVICE float largest_in_block(const Runs& runs, int64_t row, int64_t block) const {
    float largest = 0;
    for (int64_t run = block * side / kRun; run < (block + 1) * side / kRun; ++run)
      largest = larger(largest, runs.read<T, N>(row, run));
    return largest;
  }

  template <typename T, int N>
  C10_HOST_DEVICE void cast_tile(const Output& output, int64_t band, int64_t block,
                                 float largest_in_tile, Warp warp) const {
    const Runs& runs = output.runs;
    const int64_t blocks = runs.runs * kRun / side;
    const int64_t end = (band + 1) * side < runs.rows ? (band + 1) * side : runs.rows;
    for (int64_t row = band * side + warp.lane; row < end && block < blocks; row += warp.lanes) {
      const float scale = output.block_scales == nullptr
                              ? *tensor_scale
                              : output.block_scales[row * blocks + block] =
                                    scale_for(in_tiles ? largest_in_tile
                                                       : largest_in_block<T, N>(runs, row, block));
      for (int64_t run = block * side / kRun; run < (block + 1) * side / kRun; ++run) {
        const Pack<kRun> x = scaled_into_range(runs.read<T, N>(row, run), scale, element);
        const int64_t at = (row * runs.runs + run) * kRun;
        if (element == Element::kE4M3) {
          store_fp8<c10::Float8_e4m3fn>(output.codes, at, x);
        } else {
          store_fp8<c10::Float8_e5m2>(output.codes, at, x);
        }
      }
    }
  }

  // Returns the next power of two that keeps `largest` in range, or NaN if that is not finite.
  C10_HOST_DEVICE float scale_for(float largest) const {
    const float exact = largest / largest_of(element);
    int exponent = 0;
    const float fraction = frexpf(fmaxf(exact, FLT_MIN), &exponent);
    return ldexpf(fraction == 0.5F ? 0.5F : 1, exponent) + exact * 0;
  }
};

struct CastToFp4 {
  Runs input;
  const float* block_scales;  // [rows, runs], or null
  const float* tensor_scale;
  bool is_stochastic;
  uint64_t key;
  uint8_t* codes;  // two to a byte, the first in the low half

  int64_t threads(int /*pack*/) const { return input.rows * input.runs; }

  template <typename T, int N>
  C10_HOST_DEVICE void run(int64_t thread) const {
    const int64_t row = input.row_of(thread), run = input.run_of(thread);
    const int64_t place = row * input.runs + run;
    const Pack<kRun> x = scaled_into_range(
        input.read<T, N>(row, run),
        (block_scales != nullptr ? block_scales[place] : 1) * *tensor_scale, Element::kE2M1);
    reinterpret_cast<uint64_t*>(codes)[place] = to_nibbles(x, place);
  }

  C10_HOST_DEVICE uint64_t to_nibbles(const Pack<kRun>& x, int64_t place) const {
    uint64_t nibbles = 0;
    for (int i = 0; i < kRun; i += 4) {
      const Pack<4> uniforms =
          is_stochastic ? to_uniforms(philox(key, (place * kRun + i) / 4)) : Pack<4>{};
      for (int j = 0; j < 4; ++j)
        nibbles |= uint64_t{to_e2m1(x[i + j], uniforms[j])} << 4 * (i + j);
    }
    return nibbles;
  }
};

}  // namespace runtime::cuda
