#pragma once

#include "kernels/cuda/lanes.h"
#include "kernels/kernels.h"

namespace runtime::cuda {

// Rotates queries and keys, which may happen in place, and copies values. A thread takes N pairs of
// `rows_per_part` rows.
struct Rotate {
  struct Heads {
    int64_t count;
    const void* input;
    void* output;
    int64_t input_stride, output_stride;
  };

  kernels::Rotation rotation;  // Its `heads` counts those of all three.
  int64_t rows, rows_per_part, table_size;
  const int64_t* table_rows;
  Heads query, key, value;
  float* sums;  // [parts, all columns], of the outputs; or null

  int64_t threads(int pack) const {
    return (rows + rows_per_part - 1) / rows_per_part * rotation.heads * rotation.head_size / 2 /
           pack;
  }

  template <typename T, int N>
  C10_HOST_DEVICE void run(int64_t thread) const {
    const int64_t half = rotation.head_size / 2, counted = thread * N / half;
    const int64_t pair = thread * N - counted * half, part = counted / rotation.heads;
    const int64_t head = counted - part * rotation.heads, rotated = query.count + key.count;
    const Heads heads = head < query.count ? query : head < rotated ? key : value;
    const int64_t own_head =
        head < query.count ? head : head - (head < rotated ? query.count : rotated);
    const int64_t first = rotation.adjacent ? 2 * pair : pair, gap = rotation.adjacent ? N : half;
    const int64_t column = own_head * 2 * half + first;
    const int64_t end = (part + 1) * rows_per_part < rows ? (part + 1) * rows_per_part : rows;
    std::array<Pack<N>, 2> totals{};
    for (int64_t row = part * rows_per_part; row < end; ++row) {
      const int64_t from = row * heads.input_stride + column,
                    to = row * heads.output_stride + column;
      std::array<Pack<N>, 2> x{load<T, N>(heads.input, from), load<T, N>(heads.input, from + gap)};
      if (head < rotated) turn<N>(x, table_rows[row], pair);
      for (int side = 0; side < 2; ++side) {
        store<T, N>(heads.output, to + side * gap, x[side]);
        for (int i = 0; i < N; ++i) totals[side][i] += x[side][i];
      }
    }
    if (sums == nullptr) return;
    for (int side = 0; side < 2; ++side)
      store<float, N>(sums, counted * 2 * half + first + side * gap, totals[side]);
  }

  template <int N>
  C10_HOST_DEVICE void turn(std::array<Pack<N>, 2>& x, int64_t table_row, int64_t pair) const {
    CUDA_KERNEL_ASSERT(table_row >= 0 && table_row < table_size && "past the rotary tables");
    const Pack<N> cos = load<float, N>(rotation.cos, table_row * (rotation.head_size / 2) + pair);
    const Pack<N> sin = load<float, N>(rotation.sin, table_row * (rotation.head_size / 2) + pair);
    const auto turn_pair = [&](int i, float& a, float& b) {
      const float sine = sin[i] * rotation.direction, turned = a * cos[i] - b * sine;
      b = b * cos[i] + a * sine;
      a = turned;
    };
    if (rotation.adjacent) {
      for (int i = 0; i < N; ++i)
        turn_pair(i, x[2 * i / N][2 * i % N], x[(2 * i + 1) / N][(2 * i + 1) % N]);
    } else {
      for (int i = 0; i < N; ++i) turn_pair(i, x[0][i], x[1][i]);
    }
  }
};

}  // namespace runtime::cuda
