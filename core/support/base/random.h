// Counter-based random numbers. Each value is a function of a key and an index, so there is no
// state to save and any rank can compute any part.
#pragma once

#include <c10/macros/Macros.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>

namespace runtime {

using PhiloxWords = std::array<uint32_t, 4>;

// Implements Philox4x32-10 (Salmon et al., 2011).
constexpr PhiloxWords philox(uint64_t key, uint64_t counter_low, uint64_t counter_high = 0) {
  const auto low = [](uint64_t x) { return static_cast<uint32_t>(x); };
  const auto high = [](uint64_t x) { return static_cast<uint32_t>(x >> 32); };
  PhiloxWords x{low(counter_low), high(counter_low), low(counter_high), high(counter_high)};
  uint32_t key0 = low(key), key1 = high(key);
  for (int round = 0; round < 10; ++round, key0 += 0x9E3779B9, key1 += 0xBB67AE85) {
    const uint64_t a = uint64_t{0xD2511F53} * x[0], b = uint64_t{0xCD9E8D57} * x[2];
    x = {high(b) ^ x[1] ^ key0, low(b), high(a) ^ x[3] ^ key1, low(a)};
  }
  return x;
}

// Returns values in (0, 1). Each takes 23 random bits and adds a half, which is exact in fp32.
constexpr std::array<float, 4> to_uniforms(const PhiloxWords& words) {
  std::array<float, 4> values{};
  for (size_t i = 0; i < 4; ++i) values[i] = (static_cast<float>(words[i] >> 9) + 0.5F) * 0x1p-23F;
  return values;
}

// Applies the Box-Muller transform.
C10_HOST_DEVICE inline std::array<float, 4> to_normals(const PhiloxWords& words) {
  std::array<float, 4> values = to_uniforms(words);
  for (size_t i = 0; i < 4; i += 2) {
    const float radius = std::sqrt(-2 * std::log(values[i]));
    const float angle = 2 * std::numbers::pi_v<float> * values[i + 1];
    values[i] = radius * std::cos(angle);
    values[i + 1] = radius * std::sin(angle);
  }
  return values;
}

// Identifies an infinite sequence of random numbers. Independent keys can be derived from it.
class RandomKey {
 public:
  constexpr explicit RandomKey(uint64_t value) : value_(value) {}

  constexpr RandomKey child(uint64_t index) const {
    const PhiloxWords words = philox(value_, index, 1);  // 1 avoids the sequence's counters
    return RandomKey(uint64_t{words[1]} << 32 | words[0]);
  }
  RandomKey child(std::string_view name) const;
  constexpr uint64_t value() const { return value_; }

  // Each writes the elements [first, first + count) of its sequence.
  void words(uint64_t first, int64_t count, uint32_t* out) const;
  void uniform(uint64_t first, int64_t count, float* out) const;  // in (0, 1)
  void normal(uint64_t first, int64_t count, float* out) const;

 private:
  uint64_t value_;
};

}  // namespace runtime
