// A launch on the GPU in a build that nvcc did not compile. Only a simulated GPU can run one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <typeinfo>

namespace runtime::cuda {

struct Grid {
  const std::type_info& kernel;
  std::span<const std::byte> arguments;  // the kernel's struct, with zeros as its padding
  int64_t items;
  int lanes;  // per item: 1, a warp or a block
  std::function<void(int64_t item, int lane)> run;
};

void run_without_nvcc(const Grid& grid);

}  // namespace runtime::cuda
