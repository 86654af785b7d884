#include "device/device.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <c10/core/AutogradState.h>

#include <fstream>

#include "device/cpu_allocator.h"
#include "device/cuda.h"
#include "device/dry.h"

namespace runtime {
namespace {

Device current_device;
const BlockPool* cpu_pool = nullptr;

// getrusage would report the parent's peak if that was higher.
int64_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (int64_t kibibytes = 0; word == "VmHWM:" && status >> kibibytes) return kibibytes << 10;
  }
  return 0;
}

}  // namespace

const Device& device() {
  return current_device;
}

void set_device(Device chosen) {
  current_device = std::move(chosen);
}

void use_cpu_pool() {
  cpu_pool = &pool_cpu_tensors();
}

at::Tensor host_tensor(const std::vector<int64_t>& values) {
  return at::tensor(at::ArrayRef(values), at::kLong);
}

at::Tensor host_tensor(const std::vector<double>& values) {
  return at::tensor(at::ArrayRef(values), at::kDouble);
}

at::Tensor to_device(const at::Tensor& tensor) {
  if (tensor.device() == device().place) return tensor;
  if (!device().is_dry()) return tensor.pin_memory().to(device().place, /*non_blocking=*/true);
  at::Tensor copy = at::empty(tensor.sizes(), device().options(tensor.scalar_type()));
  dry::remember_values(copy, tensor);
  return copy;
}

at::Tensor to_main_memory(const at::Tensor& tensor) {
  if (!tensor.is_meta()) return tensor.cpu();
  const at::Tensor known = dry::known_values(tensor);
  return known.defined() ? known : at::zeros(tensor.sizes(), tensor.scalar_type());
}

PeakMemory peak_memory() {
  if (device().place.is_cuda()) {
    const cuda::MemoryUse use = cuda::memory_use();
    return {use.peak_allocated, use.peak_allocated, use.peak_reserved, use.retries};
  }
  return {peak_resident_bytes(), cpu_pool != nullptr ? cpu_pool->usage().peak_in_use : 0};
}

}  // namespace runtime
