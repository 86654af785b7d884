#include "base/random.h"

#include <xxhash.h>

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

}  // namespace

RandomKey RandomKey::child(std::string_view name) const {
  return RandomKey(XXH3_64bits_withSeed(name.data(), name.size(), value_));
}

void RandomKey::words(uint64_t first, int64_t count, uint32_t* out) const {
  generate(value_, first, count, out, [](const PhiloxWords& words) { return words; });
}

void RandomKey::uniform(uint64_t first, int64_t count, float* out) const {
  generate(value_, first, count, out, [](const PhiloxWords& words) { return to_uniforms(words); });
}

void RandomKey::normal(uint64_t first, int64_t count, float* out) const {
  generate(value_, first, count, out, [](const PhiloxWords& words) { return to_normals(words); });
}

}  // namespace runtime
