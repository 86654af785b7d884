#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include <runtime/host.hpp>
#include <runtime/kit/files/hash.hpp>

namespace rt::files {

constexpr int64_t kEndBytes = 4 << 10;

Hash& Hash::add(std::string_view bytes) {
  value_ = XXH3_64bits_withSeed(bytes.data(), bytes.size(), value_);
  return *this;
}

Hash& Hash::add(uint64_t number) {
  return add({reinterpret_cast<const char*>(&number), sizeof(number)});
}

Hash& Hash::add_ends_of(const InputFile& file, int64_t offset, int64_t size) {
  add(size);
  if (size <= 2 * kEndBytes) return add(file.read(offset, size));
  return add(file.read(offset, kEndBytes)).add(file.read(offset + size - kEndBytes, kEndBytes));
}

Hash& Hash::add_ends_of(std::string_view bytes) {
  add(bytes.size());
  if (std::ssize(bytes) <= 2 * kEndBytes) return add(bytes);
  return add(bytes.substr(0, kEndBytes)).add(bytes.substr(bytes.size() - kEndBytes));
}

Hash& Hash::add_bytes_of(const Path& path) {
  constexpr int64_t kPieceBytes = 1 << 20;
  try {
    const InputFile file(path);
    for (int64_t offset = 0; offset < file.size(); offset += kPieceBytes)
      add(file.read(offset, std::min(kPieceBytes, file.size() - offset)));
    return add(file.size());
  } catch (const rt::Error& error) {
    if (error.code() != RT_BAD_INPUT) throw;
    return add("missing");
  }
}

std::vector<int64_t> evenly_spaced(int64_t count, int64_t most) {
  std::vector<int64_t> numbers(std::min(count, most));
  for (int64_t i = 1; i < std::ssize(numbers); ++i)
    numbers[i] = i * (count - 1) / (std::ssize(numbers) - 1);
  return numbers;
}

}  // namespace rt::files
