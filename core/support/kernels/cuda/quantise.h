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

// Finds each run's largest magnitude, or NaN if it has one.
struct RunMaxima {
  Runs input;
  float* maxima;  // [rows, runs]

  int64_t threads(int /*pack*/) const { return input.rows * input.runs; }

  template <typename T, int N>
  C10_HOST_DEVICE void run(int64_t thread) const {
    const int64_t row = input.row_of(thread), run = input.run_of(thread);
    const Pack<kRun> x = input.read<T, N>(row, run);
    float largest = 0;
    for (int i = 0; i < kRun; ++i) {
      if (fabsf(x[i]) > largest || std::isnan(x[i])) largest = fabsf(x[i]);
    }
    maxima[row * input.runs + run] = largest;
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

struct Quantise {
  Runs input;
  Element element;
  const float* block_scales;  // [rows, runs / runs_per_block], or null
  int64_t runs_per_block;
  const float* tensor_scale;  // or null
  bool is_stochastic;
  uint64_t key;
  uint8_t* codes;  // E2M1 has two to a byte, the first in the low half

  int64_t threads(int /*pack*/) const { return input.rows * input.runs; }

  template <typename T, int N>
  C10_HOST_DEVICE void run(int64_t thread) const {
    const int64_t row = input.row_of(thread), run = input.run_of(thread);
    const int64_t place = row * input.runs + run;
    const float scale = (block_scales != nullptr ? block_scales[place / runs_per_block] : 1) *
                        (tensor_scale != nullptr ? *tensor_scale : 1);
    const float factor = 1 / fmaxf(scale, FLT_MIN), limit = largest_of(element);
    Pack<kRun> x = input.read<T, N>(row, run);
    for (int i = 0; i < kRun; ++i) x[i] = fmaxf(-limit, fminf(x[i] * factor, limit));
    if (element == Element::kE4M3) {
      store_fp8<c10::Float8_e4m3fn>(codes, place * kRun, x);
    } else if (element == Element::kE5M2) {
      store_fp8<c10::Float8_e5m2>(codes, place * kRun, x);
    } else {
      reinterpret_cast<uint64_t*>(codes)[place] = to_nibbles(x, place);
    }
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
