// A kernel is a struct of arguments. It says how many `threads(pack)` or `warps()` it needs, and
// `run` does the work of one of them. With `kLanes = kBlockThreads`, each "warp" is a whole block.
#pragma once

#include "kernels/cuda/lanes.h"

namespace runtime::cuda {

struct Launch {
  bool on_gpu;  // on the current stream; otherwise in a loop on this thread, for tests
  // These two select the instantiation if the kernel's `run` is a template.
  c10::ScalarType type = c10::ScalarType::Float;
  bool wide = false;
};

template <typename Kernel>
void launch(const Kernel& kernel, Launch how);

}  // namespace runtime::cuda
