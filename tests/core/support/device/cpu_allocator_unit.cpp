#include <algorithm>
#include <random>
#include <vector>

#include "device/cpu_allocator.h"
#include "unit.h"

namespace runtime {

TEST_CASE("ragged steps reuse the same memory and blocks never overlap") {
  BlockPool pool;
  std::mt19937 random(1);
  char *lowest = nullptr, *highest = nullptr;
  for (int step = 0; step < 50; ++step) {
    std::vector<std::pair<char*, size_t>> live;
    for (int i = 0; i < 200; ++i) {
      const size_t bytes = 1 + random() % 100000;
      live.emplace_back(static_cast<char*>(pool.allocate(bytes)), bytes);
      highest = std::max(highest, live.back().first + bytes);
      if (lowest == nullptr) lowest = live.back().first;
      if (i % 3 != 2) continue;
      std::swap(live[random() % live.size()], live.back());
      pool.release(live.back().first);
      live.pop_back();
    }
    std::ranges::sort(live);
    for (size_t i = 1; i < live.size(); ++i) {
      REQUIRE(live[i].first - live[i - 1].first >= live[i - 1].second);
      REQUIRE(reinterpret_cast<uintptr_t>(live[i].first) % 64 == 0);
    }
    std::ranges::shuffle(live, random);
    for (const auto& [pointer, bytes] : live) pool.release(pointer);
    CHECK(pool.usage().in_use == 0);
  }
  CHECK(highest - lowest < pool.usage().peak_in_use * 6 / 5);
  // Everything merged again: the whole segment is one block.
  CHECK(pool.allocate(pool.usage().reserved) == static_cast<void*>(lowest));
}

}  // namespace runtime
