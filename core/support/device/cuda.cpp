#include "device/cuda.h"

#include <ATen/Context.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/csrc/cuda/nccl.h>

#include <fmt/format.h>

#include <filesystem>

#include "base/text.h"

namespace runtime::cuda {

const char* build_kind() {
  return "CUDA";
}

std::string driver_problem() {
  int driver = 0, count = 0;
  std::ignore = cudaDriverGetVersion(&driver);
  if (driver == 0 && !std::filesystem::exists("/dev/nvidiactl")) return "";
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible != nullptr && (*visible == '\0' || *visible == '-')) return "";
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaSuccess) return "";
  std::ignore = cudaGetLastError();
  if (driver == 0) {
    return "this node has an NVIDIA GPU, but the driver's libcuda.so.1 cannot be loaded; install "
           "it, or start the container with the GPU's libraries";
  }
  constexpr int kMajor = CUDART_VERSION / 1000;
  if (driver / 1000 >= kMajor) {
    return fmt::format("there is an NVIDIA driver, but CUDA says: {}; see what nvidia-smi reports",
                       cudaGetErrorString(error));
  }
  return fmt::format(
      "the NVIDIA driver supports CUDA {}.{}, but this build needs CUDA {}.0; install {}",
      driver / 1000, driver % 1000 / 10, kMajor,
      kMajor == 13   ? "driver 580 or later"
      : kMajor == 12 ? "driver 525 or later"
                     : "a newer driver");
}

std::string pci_address(int index) {
  const cudaDeviceProp& gpu = *at::cuda::getDeviceProperties(static_cast<c10::DeviceIndex>(index));
  return fmt::format("{:04x}:{:02x}:{:02x}.0", gpu.pciDomainID, gpu.pciBusID, gpu.pciDeviceID);
}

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
  // Packed batches differ in size at every step, which fragments segments of a fixed size.
  if (std::getenv("PYTORCH_ALLOC_CONF") == nullptr &&
      std::getenv("PYTORCH_CUDA_ALLOC_CONF") == nullptr) {
    c10::CachingAllocator::setAllocatorSettings("expandable_segments:True");
  }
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

MemoryUse memory_use() {
  const auto statistics =
      c10::cuda::CUDACachingAllocator::getDeviceStats(c10::cuda::current_device());
  // Element 0 covers all pools.
  return {statistics.allocated_bytes[0].peak, statistics.reserved_bytes[0].peak,
          statistics.num_alloc_retries};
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
