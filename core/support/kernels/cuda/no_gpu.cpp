// The simulated GPUs replace this function. Without them, a build without CUDA has no GPU.
#include "base/error.h"
#include "kernels/cuda/grid.h"

namespace runtime {

void cuda::run_without_nvcc(const Grid& /*grid*/) {
  fail("this build has no CUDA; build against a CUDA LibTorch");
}

}  // namespace runtime
