#pragma once

#include "kernels/cuda/lanes.h"
#include "kernels/kernels.h"

namespace runtime::cuda {

// A thread rotates N pairs.
struct Rotate {
  kernels::Rotation rotation;
  int64_t rows, table_size;
  const int64_t* table_rows;
  const void* input;
  void* output;

  int64_t threads(int pack) const { return rows * rotation.heads * rotation.head_size / 2 / pack; }

  template <typename T, int N>
  C10_HOST_DEVICE void run(int64_t thread) const {
    const int64_t half = rotation.head_size / 2;
    const int64_t head = thread * N / half, pair = thread * N % half;  // heads count through rows
    const int64_t table_row = table_rows[head / rotation.heads];
    CUDA_KERNEL_ASSERT(table_row >= 0 && table_row < table_size && "past the rotary tables");
    const Pack<N> cos = load<float, N>(rotation.cos, table_row * half + pair);
    const Pack<N> sin = load<float, N>(rotation.sin, table_row * half + pair);
    const int64_t first = head * 2 * half + (rotation.adjacent ? 2 * pair : pair);
    const int64_t second = first + (rotation.adjacent ? N : half);
    std::array<Pack<N>, 2> x{load<T, N>(input, first), load<T, N>(input, second)};
    const auto turn = [&](int i, float& a, float& b) {
      const float sine = sin[i] * rotation.direction, turned = a * cos[i] - b * sine;
      b = b * cos[i] + a * sine;
      a = turned;
    };
    if (rotation.adjacent) {
      for (int i = 0; i < N; ++i)
        turn(i, x[2 * i / N][2 * i % N], x[(2 * i + 1) / N][(2 * i + 1) % N]);
    } else {
      for (int i = 0; i < N; ++i) turn(i, x[0][i], x[1][i]);
    }
    store<T, N>(output, first, x[0]);
    store<T, N>(output, second, x[1]);
  }
};

}  // namespace runtime::cuda
