// Generates random numbers in CPU memory.
#pragma once

#include <runtime/host.hpp>

#include <vector>

namespace rt {

// The key from which the random numbers of one sample or one task are derived.
class RandomKey {
 public:
  explicit RandomKey(uint64_t key) : key_(key) {}

  // Returns values in (0, 1). Each `site` gives an independent sequence.
  std::vector<double> uniform(const char* site, int64_t count) const {
    std::vector<uint32_t> words(count);
    host().random_words(key_, site, 0, count, words.data());
    std::vector<double> values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = (words[i] + 0.5) * 0x1p-32;
    return values;
  }

 private:
  uint64_t key_;
};

}  // namespace rt
