// The device and the dtypes with which this process computes. There is one per process, since
// plugins make tensors without naming a device.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>
#include <vector>

namespace runtime {

using Tensors = std::vector<at::Tensor>;

struct Device {
  c10::Device place = c10::kCPU;
  bool is_gpu = false;  // also true in a dry run that plans for a GPU
  c10::ScalarType compute_type = c10::kFloat;
  c10::ScalarType reduce_type = c10::kFloat;
  c10::ScalarType master_type = c10::kFloat;
  bool fused_kernels = true;
  bool uses_tf32 = false;
  bool is_deterministic = false;
  bool cudnn_for_equal_lengths = false, cudnn_for_packed_rows = false;
  bool cuda_kernels_on_cpu = false;  // for tests
  bool checks_buffers = false;
  bool shares_memory = true;
  std::optional<double> peak_flops;  // in the compute type, on a known GPU
  std::string description;

  at::TensorOptions options(c10::ScalarType type) const { return at::device(place).dtype(type); }
  // In a dry run, tensors have shapes but no memory, and no kernel runs; see device/dry.h.
  bool is_dry() const { return place.is_meta(); }
  bool uses_cuda_kernels() const { return fused_kernels && (is_gpu || cuda_kernels_on_cpu); }
  bool cpu_computes(const at::Tensor& tensor) const { return tensor.is_cpu() || !is_gpu; }
};

// Tensors are made on this device, and the layers choose their kernels by it.
const Device& device();
// Call this once, before any other thread uses tensors.
void set_device(Device chosen);

// Changes the device's settings until the end of the scope, for a self-test.
class DeviceOverride {
 public:
  template <typename Change>
  explicit DeviceOverride(const Change& change) : original_(device()) {
    Device changed = original_;
    change(changed);
    set_device(std::move(changed));
  }
  DeviceOverride(const DeviceOverride&) = delete;
  DeviceOverride& operator=(const DeviceOverride&) = delete;
  ~DeviceOverride() { set_device(std::move(original_)); }

 private:
  Device original_;
};

// Makes CPU tensors come from the caching allocator, whose peak peak_memory() then reports.
void use_cpu_pool();

// Returns a CPU tensor with a copy of `values`.
at::Tensor host_tensor(const std::vector<int64_t>& values);
at::Tensor host_tensor(const std::vector<double>& values);

// Moves a tensor from main memory without waiting for the device.
at::Tensor to_device(const at::Tensor& tensor);
// Moves a tensor to main memory, which waits for the device.
at::Tensor to_main_memory(const at::Tensor& tensor);

struct PeakMemory {
  int64_t total;  // resident on the CPU, allocated on a GPU
  int64_t tensors;
  int64_t reserved = 0, retries = 0;  // on a GPU; see cuda::MemoryUse
};
PeakMemory peak_memory();

}  // namespace runtime
