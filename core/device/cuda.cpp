#include "device/cuda.h"

#include <ATen/Context.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

namespace runtime::cuda {

int device_count() {
  return c10::cuda::device_count();
}

std::string use_device(int index) {
  at::globalContext().lazyInitDevice(c10::DeviceType::CUDA);
  c10::cuda::set_device(static_cast<c10::DeviceIndex>(index));
  return at::cuda::getCurrentDeviceProperties()->name;
}

bool has_bfloat16() {
  return at::cuda::getCurrentDeviceProperties()->major >= 8;
}

void* current_stream() {
  return c10::cuda::getCurrentCUDAStream().stream();
}

int64_t peak_allocated_bytes() {
  const auto statistics =
      c10::cuda::CUDACachingAllocator::getDeviceStats(c10::cuda::current_device());
  return statistics.allocated_bytes[0].peak;  // 0: all pools together
}

}  // namespace runtime::cuda
