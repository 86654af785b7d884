// Launches of our own kernels, which core/support/kernels/cuda/launch.cpp has compiled for the
// host.
#include <c10/util/Type.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <typeindex>

#include "gpus.h"
#include "kernels/cuda/grid.h"
#include "memory.h"
#include "page_faults.h"
#include "rules.h"
#include "steps.h"
#include "warp.h"

namespace runtime::sim {
namespace {

// Without its namespace and its template arguments.
std::string_view name_of(const std::type_info& kernel) {
  static auto& names = *new std::map<std::type_index, std::string>;
  const auto lock = lock_state();
  std::string& name = names[kernel];
  if (name.empty()) {
    name = c10::demangle(kernel.name());
    name.resize(std::min(name.find('<'), name.size()));
    name.erase(0, name.rfind(':') + 1);
  }
  return name;
}

bool is_mapped(char* address) {
  const auto into_page = reinterpret_cast<uintptr_t>(address) % sysconf(_SC_PAGESIZE);
  unsigned char is_resident = 0;
  return mincore(address - into_page, 1, &is_resident) == 0;
}

// A kernel could follow a pointer into main memory here, but not on a GPU. No count is large enough
// to pass for the address of a mapped page.
void check_pointers(std::string_view kernel, std::span<const std::byte> arguments) {
  constexpr uintptr_t kLowestAddress = uintptr_t{1} << 36;
  for (size_t at = 0; at + sizeof(char*) <= arguments.size(); at += sizeof(char*)) {
    char* word = nullptr;
    std::memcpy(static_cast<void*>(&word), &arguments[at], sizeof(word));
    if (reinterpret_cast<uintptr_t>(word) < kLowestAddress || is_on_device(word) ||
        !is_mapped(word))
      continue;
    violate(Rule::kMixedDevices,
            "`{}` got a pointer into main memory, at byte {} of its struct; move that tensor with "
            "to_device",
            kernel, at);
  }
}

void launch(const cuda::Grid& grid) {
  const std::string_view kernel = name_of(grid.kernel);
  check_pointers(kernel, grid.arguments);
  catch_page_faults();  // the host installs its own handler when it first calls a plugin
  KernelMemory memory(kernel, enqueue(current_stream()));
  running_kernel = &memory;
  const int64_t first = is_broken(kernel) ? 1 : 0;
  // Last to first, since a GPU promises no order and the tests on the CPU go first to last.
  for (int64_t item = grid.items - 1; item >= first; --item) {
    if (grid.lanes == 1) {
      grid.run(item, 0);
    } else {
      run_warp(kernel, grid.lanes, [&](int lane) { grid.run(item, lane); });
    }
  }
  running_kernel = nullptr;
  counts().bytes[kernel] += memory.close();
  ++counts().launches[kernel];
}

}  // namespace
}  // namespace runtime::sim

void runtime::cuda::run_without_nvcc(const Grid& grid) {
  sim::launch(grid);
}
