#include "base/random.h"

#include <ATen/core/PhiloxRNGEngine.h>

#include <algorithm>
#include <vector>

#include "unit.h"

namespace runtime {

TEST_CASE("philox matches LibTorch's implementation") {
  for (const uint64_t key : {0ULL, 0x123456789abcdef0ULL}) {
    at::Philox4_32 reference(key, /*subsequence=*/7, /*offset=*/1ULL << 40);
    for (const uint32_t word : philox(key, 1ULL << 40, 7)) CHECK(word == reference());
  }
}

TEST_CASE("any range of a random sequence equals that part of the whole") {
  for (const auto generate : {&RandomKey::uniform, &RandomKey::normal}) {
    std::vector<float> whole(40), part(11);
    (RandomKey(3).*generate)(0, 40, whole.data());
    for (int first = 0; first < 9; ++first) {
      (RandomKey(3).*generate)(first, 11, part.data());
      CHECK(std::equal(part.begin(), part.end(), whole.begin() + first));
    }
  }
}

TEST_CASE("normal values have the moments of a normal distribution") {
  std::vector<float> values(400000);
  RandomKey(0).child("site").normal(0, std::ssize(values), values.data());
  std::array<double, 5> moments{};
  for (const double x : values) {
    for (int power = 1; power <= 4; ++power) moments.at(power) += std::pow(x, power) / 400000;
  }
  // Four standard errors each.
  CHECK(std::abs(moments[1]) < 0.0064);
  CHECK(std::abs(moments[2] - 1) < 0.009);
  CHECK(std::abs(moments[4] - 3) < 0.062);
}

}  // namespace runtime
