#include "base/random.h"

#include <xxhash.h>

#include <cmath>
#include <numbers>

namespace runtime {
namespace {

// Element i is entry i % 4 of what `convert` makes of block i / 4.
template <typename T, typename Convert>
void generate(uint64_t key, uint64_t first, int64_t count, T* out, Convert convert) {
  for (uint64_t index = first, end = first + count; index < end;) {
    const std::array<T, 4> block = convert(philox(key, index / 4));
    do {
      *out++ = block[index++ % 4];
    } while (index % 4 != 0 && index < end);
  }
}

// 23 bits and a half, so that the sum is exact and never 0 or 1.
float to_uniform(uint32_t word) {
  return (static_cast<float>(word >> 9) + 0.5F) * 0x1p-23F;
}

}  // namespace

RandomKey RandomKey::child(uint64_t index) const {
  const PhiloxWords words = philox(value_, index, 1);  // apart from the sequence's own counters
  return RandomKey(uint64_t{words[1]} << 32 | words[0]);
}

RandomKey RandomKey::child(std::string_view name) const {
  return RandomKey(XXH3_64bits_withSeed(name.data(), name.size(), value_));
}

void RandomKey::words(uint64_t first, int64_t count, uint32_t* out) const {
  generate(value_, first, count, out, [](const PhiloxWords& words) { return words; });
}

void RandomKey::uniform(uint64_t first, int64_t count, float* out) const {
  generate(value_, first, count, out, [](const PhiloxWords& w) {
    return std::array{to_uniform(w[0]), to_uniform(w[1]), to_uniform(w[2]), to_uniform(w[3])};
  });
}

void RandomKey::normal(uint64_t first, int64_t count, float* out) const {
  generate(value_, first, count, out, [](const PhiloxWords& words) {
    std::array<float, 4> values{};
    for (size_t i = 0; i < 4; i += 2) {  // Box-Muller
      const float radius = std::sqrt(-2 * std::log(to_uniform(words[i])));
      const float angle = 2 * std::numbers::pi_v<float> * to_uniform(words[i + 1]);
      values[i] = radius * std::cos(angle);
      values[i + 1] = radius * std::sin(angle);
    }
    return values;
  });
}

}  // namespace runtime
