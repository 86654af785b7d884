#pragma once

#include "base/random.h"
#include "kernels/cuda/lanes.h"

namespace runtime::cuda {

// `path` is the sample's position in the run, and then the number of its part, or -1.
constexpr RandomKey key_of_sample(RandomKey site, const int64_t* path) {
  const RandomKey of_sample = site.child(static_cast<uint64_t>(path[0]));
  return path[1] < 0 ? of_sample : of_sample.child(static_cast<uint64_t>(path[1]));
}

// Each site has keys of its own, which would otherwise be uploaded in every layer.
struct DeriveKeys {
  RandomKey site;
  int64_t samples;
  const int64_t* paths;  // [samples, 2]
  int64_t* keys;

  int64_t threads(int /*pack*/) const { return samples; }

  template <typename T, int N>
  C10_HOST_DEVICE void run(int64_t sample) const {
    keys[sample] = static_cast<int64_t>(key_of_sample(site, paths + 2 * sample).value());
  }
};

// Generates the values that RandomKey gives for packed rows, [rows, width].
struct RandomRows {
  int64_t rows, width;
  const int64_t* keys;                 // by sample
  const int64_t *samples, *positions;  // by row

  template <int N>
  C10_HOST_DEVICE Pack<N> at(int64_t element, bool normal) const {
    const int64_t row = element / width, index = positions[row] * width + element % width;
    Pack<N> values{};
    for (int i = 0; i < N; i += 4) {
      const PhiloxWords words = philox(keys[samples[row]], (index + i) / 4);
      const Pack<4> block = normal ? to_normals(words) : to_uniforms(words);
      for (int j = 0; j < 4; ++j) {
        if (N > 1 || j == index % 4) values[(i + j) % N] = block[j];
      }
    }
    return values;
  }
};

struct GenerateRandom {
  RandomRows random;
  bool normal;
  void* output;

  int64_t threads(int pack) const { return random.rows * random.width / pack; }

  template <typename T, int N>
  C10_HOST_DEVICE void run(int64_t thread) const {
    store<T, N>(output, thread * N, random.at<N>(thread * N, normal));
  }
};

// Each query has this many elements of its head's sequence, whatever the sample's length.
constexpr uint64_t kKeysPerQuery = uint64_t{1} << 32;

// Generates [heads, queries, keys]; see attention_uniforms. A thread makes one Philox block.
struct AttentionUniforms {
  RandomKey sample;
  int64_t first_head, heads, first_query, queries, first_key, keys;
  float* output;

  C10_HOST_DEVICE int64_t blocks() const { return (first_key % 4 + keys + 3) / 4; }
  int64_t threads(int /*pack*/) const { return heads * queries * blocks(); }

  template <typename T, int N>
  C10_HOST_DEVICE void run(int64_t thread) const {
    const int64_t row = thread / blocks(), block = first_key / 4 + thread % blocks();
    const RandomKey head = sample.child(static_cast<uint64_t>(first_head + row / queries));
    const Pack<4> values = to_uniforms(
        philox(head.value(), (first_query + row % queries) * (kKeysPerQuery / 4) + block));
    for (int i = 0; i < 4; ++i) {
      const int64_t column = 4 * block + i - first_key;
      if (column >= 0 && column < keys) output[row * keys + column] = values[i];
    }
  }
};

// This kernel is also the backward pass, which regenerates the random numbers instead of saving a
// mask.
struct Dropout {
  RandomRows random;
  float probability, gain;
  const void* input;
  void* output;

  int64_t threads(int pack) const { return random.rows * random.width / pack; }

  template <typename T, int N>
  C10_HOST_DEVICE void run(int64_t thread) const {
    Pack<N> x = load<T, N>(input, thread * N);
    const Pack<N> uniforms = random.at<N>(thread * N, /*normal=*/false);
    for (int i = 0; i < N; ++i) x[i] = uniforms[i] < probability ? 0 : x[i] * gain;
    store<T, N>(output, thread * N, x);
  }
};

}  // namespace runtime::cuda
