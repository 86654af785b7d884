// This is the only source that nvcc compiles. A build without CUDA compiles it as C++.
#include "kernels/cuda/launch.h"

#include <stdexcept>
#include <string>

#include "device/cuda.h"
#include "kernels/cuda/activation.h"
#include "kernels/cuda/combine.h"
#include "kernels/cuda/gate.h"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/norm.h"
#include "kernels/cuda/quantise.h"
#include "kernels/cuda/random.h"
#include "kernels/cuda/rotary.h"
#include "kernels/cuda/softmax.h"
#include "kernels/cuda/update.h"

namespace runtime::cuda {
namespace {

template <typename Kernel>
constexpr bool kRunsInWarps = requires(Kernel kernel) { kernel.warps(); };

template <typename Kernel>
constexpr int lanes_of() {
  if constexpr (requires { Kernel::kLanes; }) {
    return Kernel::kLanes;
  } else {
    return kRunsInWarps<Kernel> ? Warp::kLanesOnGpu : 1;
  }
}

// T is void for a kernel that finds its own types.
template <typename T, int N, typename Kernel>
C10_HOST_DEVICE void run_item(const Kernel& kernel, int64_t item, Warp warp) {
  if constexpr (std::is_void_v<T>) {
    kernel.run(item, warp);
  } else if constexpr (kRunsInWarps<Kernel>) {
    kernel.template run<T, N>(item, warp);
  } else {
    kernel.template run<T, N>(item);
  }
}

#ifdef __CUDACC__
// Left to choose, which 0 means, nvcc spills a kernel's sums so as to fit a third block.
template <typename Kernel>
constexpr int kResidentBlocks = requires { Kernel::kSums; } ? 2 : 0;

template <typename T, int N, int Lanes, typename Kernel>
__global__ void __launch_bounds__(kBlockThreads, kResidentBlocks<Kernel>)
    run_grid(const Kernel kernel, int64_t items) {
  const int64_t thread = int64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
  if (thread / Lanes < items) run_item<T, N>(kernel, thread / Lanes, {thread % Lanes, Lanes});
}

void check_launch() {
  const cudaError_t error = cudaGetLastError();
  if (error == cudaSuccess) return;
  const std::string what = cudaGetErrorString(error);
  if (error == cudaErrorNoKernelImageForDevice || error == cudaErrorUnsupportedPtxVersion) {
    throw std::runtime_error(
        "cannot launch a CUDA kernel: " + what +
        "; add this GPU to CMAKE_CUDA_ARCHITECTURES, or set run.fused_kernels=false");
  }
  throw std::runtime_error("CUDA reports: " + what +
                           ". An earlier kernel may be the cause; CUDA_LAUNCH_BLOCKING=1 stops "
                           "at the one that fails");
}
#endif

template <typename T, int N, typename Kernel>
void launch_as(const Kernel& kernel, bool on_gpu) {
  int64_t items = 0;
  if constexpr (kRunsInWarps<Kernel>) {
    items = kernel.warps();
  } else {
    items = kernel.threads(N);
  }
  constexpr int kLanes = lanes_of<Kernel>();
#ifdef __CUDACC__
  if (on_gpu && items > 0) {
    const auto blocks = static_cast<unsigned>((items * kLanes + kBlockThreads - 1) / kBlockThreads);
    run_grid<T, N, kLanes>
        <<<blocks, kBlockThreads, 0, static_cast<cudaStream_t>(current_stream())>>>(kernel, items);
    check_launch();
    return;
  }
#else
  if (on_gpu && items > 0) {
    Kernel copy = kernel;
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&copy);
#endif
    run_without_nvcc({typeid(Kernel), std::as_bytes(std::span(&copy, 1)), items, kLanes,
                      [&](int64_t item, int lane) { run_item<T, N>(copy, item, {lane, kLanes}); }});
    return;
  }
#endif
  for (int64_t item = 0; item < items; ++item) run_item<T, N>(kernel, item, {0, 1});
}

template <typename T, typename Kernel>
void launch_typed(const Kernel& kernel, Launch how) {
  how.wide ? launch_as<T, kWide>(kernel, how.on_gpu) : launch_as<T, 1>(kernel, how.on_gpu);
}

}  // namespace

template <typename Kernel>
void launch(const Kernel& kernel, Launch how) {
  if constexpr (requires { kernel.table; }) {
    launch_as<void, 1>(kernel, how.on_gpu);
  } else if (how.type == c10::ScalarType::BFloat16) {
    launch_typed<c10::BFloat16>(kernel, how);
  } else if (how.type == c10::ScalarType::Half) {
    launch_typed<c10::Half>(kernel, how);
  } else {
    launch_typed<float>(kernel, how);
  }
}

template void launch(const Activate&, Launch);
template void launch(const NormForward&, Launch);
template void launch(const NormBackward<Warp::kLanesOnGpu>&, Launch);
template void launch(const NormBackward<kBlockThreads>&, Launch);
template void launch(const AddGated&, Launch);
template void launch(const Combine&, Launch);
template void launch(const CombineBackward&, Launch);
template void launch(const Rotate&, Launch);
template void launch(const DeriveKeys&, Launch);
template void launch(const GenerateRandom&, Launch);
template void launch(const AttentionUniforms&, Launch);
template void launch(const Dropout&, Launch);
template void launch(const LogSumExp&, Launch);
template void launch(const LogitGradients&, Launch);
template void launch(const RunMaxima&, Launch);
template void launch(const CastToFp4&, Launch);
template void launch(const MaximaIfNeeded&, Launch);
template void launch(const CastToFp8&, Launch);
template void launch(const UpdateAll&, Launch);
template void launch(const SquaresByChunk&, Launch);
template void launch(const SquaresByTensor&, Launch);

}  // namespace runtime::cuda
