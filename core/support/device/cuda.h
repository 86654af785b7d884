// Everything that needs CUDA's headers. A build without CUDA links no_cuda.cpp instead.
#pragma once

#include <cstdint>
#include <string>

namespace runtime::cuda {

// "CUDA", or "CPU only".
const char* build_kind();
// Why no GPU can be used on a node that has an NVIDIA driver, and what to change. Empty if one can,
// if there is no driver, or if the user has hidden all GPUs.
std::string driver_problem();
int device_count();
// As Linux names the GPU in /sys/bus/pci/devices.
std::string pci_address(int index);
// The driver, the libraries and each GPU, one to a line.
std::string describe();
// Selects the GPU, and returns its name.
std::string use_device(int index);

// 90 for 9.0
int compute_capability();
// 12090 for 12.9
int runtime_version();
inline bool has_bfloat16() {
  return compute_capability() >= 80;
}
void* current_stream();

struct MemoryUse {
  int64_t peak_allocated, peak_reserved;  // bytes
  int64_t retries;  // allocations that first had to wait for the device, and empty the cache
};
MemoryUse memory_use();
// Lets GPU `index` copy to this main memory directly. LibTorch's own pinned memory would be rounded
// up to a power of two.
// Gives why that failed, or nothing.
std::string pin(int index, void* memory, size_t bytes);
void unpin(void* memory);

}  // namespace runtime::cuda
