#include "harness.h"

#include <cstdlib>
#include <ctime>
#include <fstream>
#include <iostream>

namespace fuzz {

void require(bool holds, std::string_view what) {
  if (holds) return;
  std::cerr << "It is not true that " << what << '\n';
  std::abort();
}

std::filesystem::path file_with(const std::filesystem::path& path, std::string_view bytes) {
  if (path.has_parent_path()) create_directories(path.parent_path());
  require((std::ofstream(path, std::ios::binary) << bytes).flush().good(), "files can be written");
  return path;
}

}  // namespace fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  // libFuzzer's own timeout goes by the clock, which says little on a busy machine.
  constexpr std::clock_t kMaxCpuTime = 30 * CLOCKS_PER_SEC;
  const std::clock_t start = std::clock();
  fuzz::try_input({reinterpret_cast<const char*>(bytes), size});
  fuzz::require(std::clock() - start < kMaxCpuTime, "an input takes under 30 s");
  return 0;
}
