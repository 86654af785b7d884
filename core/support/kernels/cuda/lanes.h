// Building blocks of the CUDA kernels. They also compile for the CPU, so that tests without a GPU
// run the same arithmetic and indexing.
#pragma once

#include <c10/core/ScalarType.h>
#include <c10/macros/Macros.h>

#include <array>
#include <cmath>
#include <cstdint>

// An array stays in registers only if every loop that indexes it is unrolled.
#ifdef __CUDA_ARCH__
#define RUNTIME_UNROLL _Pragma("unroll")
#else
#define RUNTIME_UNROLL
#endif

namespace runtime::cuda {

// A thread takes this many elements at a time, which is 16 bytes of bf16, or twice that of fp32.
// Where sizes or addresses do not allow it, kernels take one.
constexpr int kWide = 8;
constexpr int kAccessBytes = 16;

template <int N>
using Pack = std::array<float, N>;

template <typename T, int N>
struct alignas(N == 1 ? sizeof(T) : kAccessBytes) Stored {
  std::array<T, N> items;
};

template <typename T, int N>
C10_HOST_DEVICE inline Pack<N> load(const void* array, int64_t at) {
  const auto stored = *reinterpret_cast<const Stored<T, N>*>(static_cast<const T*>(array) + at);
  Pack<N> pack;
  for (int i = 0; i < N; ++i) pack[i] = static_cast<float>(stored.items[i]);
  return pack;
}

template <typename T, int N>
C10_HOST_DEVICE inline void store(void* array, int64_t at, const Pack<N>& pack) {
  Stored<T, N> stored;
  for (int i = 0; i < N; ++i) stored.items[i] = static_cast<T>(pack[i]);
  *reinterpret_cast<Stored<T, N>*>(static_cast<T*>(array) + at) = stored;
}

// An array whose type may differ from the kernel's, such as a norm's weight. It may be absent.
struct TypedArray {
  void* data;
  c10::ScalarType type;

  template <int N>
  C10_HOST_DEVICE Pack<N> load_or(int64_t at, float absent) const {
    if (data == nullptr) {
      Pack<N> pack;
      for (int i = 0; i < N; ++i) pack[i] = absent;
      return pack;
    }
    if (type == c10::ScalarType::BFloat16) return load<c10::BFloat16, N>(data, at);
    if (type == c10::ScalarType::Half) return load<c10::Half, N>(data, at);
    return load<float, N>(data, at);
  }

  // Stores the pack in an array of a 16-bit dtype.
  template <int N>
  C10_HOST_DEVICE void store_rounded(int64_t at, const Pack<N>& pack) const {
    if (type == c10::ScalarType::BFloat16) {
      store<c10::BFloat16, N>(data, at, pack);
    } else {
      store<c10::Half, N>(data, at, pack);
    }
  }
};

// This is set while the CPU emulates a whole warp. Otherwise a warp on the CPU has one lane.
inline thread_local double (*shuffle_on_cpu)(double value, int distance) = nullptr;

// Returns the value of the lane `own ^ distance`, or `alone` in a warp of one lane.
template <typename Number>
C10_HOST_DEVICE inline Number shuffle(Number value, int distance, [[maybe_unused]] Number alone) {
#ifdef __CUDA_ARCH__
  return __shfl_xor_sync(~0U, value, distance);
#else
  return shuffle_on_cpu != nullptr ? static_cast<Number>(shuffle_on_cpu(value, distance)) : alone;
#endif
}

// The threads that share one row.
struct Warp {
  static constexpr int kLanesOnGpu = 32;
  int64_t lane, lanes;

  template <typename Number>
  C10_HOST_DEVICE static Number sum(Number value) {
    for (int distance = kLanesOnGpu / 2; distance > 0; distance /= 2) {
      value += shuffle(value, distance, Number{0});
    }
    return value;
  }

  C10_HOST_DEVICE static float largest(float value) {
    for (int distance = kLanesOnGpu / 2; distance > 0; distance /= 2) {
      value = fmaxf(value, shuffle(value, distance, value));
    }
    return value;
  }
};

constexpr int kBlockThreads = 128;

// Sums over a warp or, with kBlockThreads lanes, over a whole block. All its threads must call it.
template <int Lanes>
C10_HOST_DEVICE inline float sum_over(float value) {
  value = Warp::sum(value);
#ifdef __CUDA_ARCH__
  if constexpr (Lanes > Warp::kLanesOnGpu) {
    __shared__ float by_warp[Lanes / Warp::kLanesOnGpu];
    if (threadIdx.x % Warp::kLanesOnGpu == 0) by_warp[threadIdx.x / Warp::kLanesOnGpu] = value;
    __syncthreads();
    value = 0;
    for (const float part : by_warp) value += part;
    __syncthreads();  // The next call overwrites them.
  }
#else
  for (int distance = Warp::kLanesOnGpu; distance < Lanes; distance *= 2)
    value += shuffle(value, distance, 0.0F);
#endif
  return value;
}

// The GPU's intrinsics for these two functions are accurate to 2 ULP.
C10_HOST_DEVICE inline float fast_exp(float x) {
#ifdef __CUDA_ARCH__
  return __expf(x);
#else
  return std::exp(x);
#endif
}

C10_HOST_DEVICE inline float fast_reciprocal(float x) {
#ifdef __CUDA_ARCH__
  return __fdividef(1, x);
#else
  return 1 / x;
#endif
}

}  // namespace runtime::cuda
