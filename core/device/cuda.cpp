#include "device/cuda.h"

#include <ATen/Context.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/csrc/cuda/nccl.h>

#include <fmt/format.h>

#include "base/text.h"

namespace runtime::cuda {

int device_count() {
  return c10::cuda::device_count();
}

std::string describe() {
  int driver = 0;
  std::ignore = cudaDriverGetVersion(&driver);  // without a driver it fails, and leaves 0
  const uint64_t nccl =
      torch::cuda::nccl::version();  // major, minor and patch, at bits 32, 16 and 0
  std::string text = fmt::format(
      "Built for CUDA {}.{}, with NCCL {}.{}.{}; {}", CUDART_VERSION / 1000,
      CUDART_VERSION % 1000 / 10, nccl >> 32, nccl >> 16 & 0xFFFF, nccl & 0xFFFF,
      driver == 0 ? "there is no NVIDIA driver"
                  : fmt::format("the driver has CUDA {}.{}", driver / 1000, driver % 1000 / 10));
  for (int index = 0; index < device_count(); ++index) {
    const cudaDeviceProp& gpu =
        *at::cuda::getDeviceProperties(static_cast<c10::DeviceIndex>(index));
    text += fmt::format("\nGPU {}: {}, sm_{}{}, {} multiprocessors, {}", index, gpu.name, gpu.major,
                        gpu.minor, gpu.multiProcessorCount,
                        format_bytes(static_cast<int64_t>(gpu.totalGlobalMem)));
  }
  return text;
}

std::string use_device(int index) {
  at::globalContext().lazyInitDevice(c10::DeviceType::CUDA);
  c10::cuda::set_device(static_cast<c10::DeviceIndex>(index));
  return at::cuda::getCurrentDeviceProperties()->name;
}

int compute_capability() {
  const cudaDeviceProp& gpu = *at::cuda::getCurrentDeviceProperties();
  return 10 * gpu.major + gpu.minor;
}

int runtime_version() {
  int version = 0;
  C10_CUDA_CHECK(cudaRuntimeGetVersion(&version));
  return version;
}

void* current_stream() {
  return c10::cuda::getCurrentCUDAStream().stream();
}

int64_t peak_allocated_bytes() {
  const auto statistics =
      c10::cuda::CUDACachingAllocator::getDeviceStats(c10::cuda::current_device());
  return statistics.allocated_bytes[0].peak;  // 0: all pools together
}

std::string pin(int index, void* memory, size_t bytes) {
  c10::cuda::set_device(static_cast<c10::DeviceIndex>(index));
  if (cudaHostRegister(memory, bytes, cudaHostRegisterDefault) == cudaSuccess) return "";
  return cudaGetErrorString(cudaGetLastError());
}

void unpin(void* memory) {
  C10_CUDA_CHECK_WARN(cudaHostUnregister(memory));
}

}  // namespace runtime::cuda
